"""The `init` command."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from shiftbook.cli.options import FROM_SETTINGS, Target, connect
from shiftbook.errors import BadInput, Refused
from shiftbook.runtime import console
from shiftbook.suggested_command import suggest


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
    console.tell(f"Wrote {output}. Next: {suggest('onboard', '--dry-run')}")
