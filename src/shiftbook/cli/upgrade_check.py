"""The `upgrade-check` command."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from shiftbook import clock, flags
from shiftbook.cli.options import FROM_SETTINGS, EksctlFile, Format, Target
from shiftbook.cli.source import Context, Exclude, From, read
from shiftbook.errors import Exit
from shiftbook.runtime import console


def upgrade_check(
    *,
    replace: flags.ReplacedGroups = None,
    zones: flags.Zones = None,
    config_file: EksctlFile = None,
    plan: Annotated[Path | None, Parameter(help="A Terraform plan, from `terraform show -json`.")] = None,
    paths: From = None,
    exclude: Exclude = None,
    context: Context = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Find pods that would have no node in their volume's zone once nodes are replaced."""
    from shiftbook.forecast.manifest_placement import ready_to_forecast
    from shiftbook.inputs.eksctl import parse_config, read_config_text
    from shiftbook.inputs.terraform import read_plan
    from shiftbook.upgrade.check import check_upgrade
    from shiftbook.upgrade.report import describe_upgrade

    settings, config = target.settings(), parse_config(read_config_text(config_file)) if config_file else None
    planned = read_plan(plan) if plan else None
    objects = ready_to_forecast(read(paths, exclude, context, settings, with_groups=True, with_load=False))
    found = check_upgrade(objects, settings, replace or (), zones or (), config, clock.now(), planned)
    console.report(found, describe_upgrade(found), format == "json")
    return found.exit_code
