"""Commands that only read the cluster."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from shiftbook.cli.options import FROM_SETTINGS, All, Format, Target, connect
from shiftbook.errors import BadInput, Exit, Refused
from shiftbook.runtime import console


def status(*, everything: All = False, format: Format = "text", target: Target = FROM_SETTINGS) -> Exit:
    """Show which zone is unhealthy and whether it is safe to leave, with any shifts and holds."""
    from shiftbook.cli.fleet import ask_each
    from shiftbook.render.fleet import STATUS_COLUMNS, describe_fleet, fleet_json, status_answer, worst_code
    from shiftbook.status.reading import status_of
    from shiftbook.status.report import describe_status

    if fleet := target.fleet(everything):
        answers = ask_each(fleet, lambda one: status_answer(status_of(*one.usable_settings())))
        console.report(fleet_json(answers), describe_fleet(answers, STATUS_COLUMNS, "status"), format == "json")
        return worst_code(answers)
    settings, wrong = target.usable_settings()
    found = status_of(settings, wrong)
    console.report(found, describe_status(found), format == "json")
    return found.exit_code


def init(
    *,
    output: Annotated[Path, Parameter(help="Where to write. Default: shiftbook.toml.")] = Path("shiftbook.toml"),
    dry_run: Annotated[bool, Parameter(help="Print the settings instead.")] = False,
    yes: Annotated[bool, Parameter(alias="-y", help="If the file exists, rename it to .bak and go on.")] = False,
    target: Target = FROM_SETTINGS,
) -> None:
    """Write a settings file from what is discovered. For a fleet, print a cluster's table."""
    from shiftbook.clients.aws import Aws
    from shiftbook.clients.collect import take_snapshot
    from shiftbook.onboard.settings_file import starter_settings

    settings, backup = target.settings(), output.with_name(f"{output.name}.bak")
    dry_run = dry_run or bool(settings.clusters)  # the file holds the other clusters too
    if not dry_run and output.exists() and (not yes or backup.exists()):
        raise BadInput(f"{backup if yes else output} exists. Move it, or name another file with --output.")
    if not settings.cluster and not settings.fleet:
        aws = Aws.of(settings)
        names = aws.cluster_names()
        if len(names) != 1:
            raise BadInput(f"Name a cluster with --cluster. In {aws.region}: {', '.join(names) or 'none'}.")
        settings = settings.model_copy(update={"cluster": names[0]})

    clients = connect(settings)
    snapshot = take_snapshot(clients, settings)
    if unread := snapshot.unread.get("settings"):
        raise Refused(f"No settings were written, since the load balancers, groups or alarms were not read. {unread}")
    text = starter_settings(snapshot, settings)
    if dry_run:
        console.print_bytes([text.encode()])
        return
    try:
        if output.exists():
            output.rename(backup)
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write {output}: {error.strerror}.") from None
    console.tell(f"Wrote {output}. Next: shiftbook onboard --dry-run")
