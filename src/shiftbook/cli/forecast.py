"""The `forecast` command."""

from typing import Annotated, Literal

from cyclopts import Parameter

from shiftbook import flags
from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.cli.source import Context, Exclude, From, no_cycle_collection, read
from shiftbook.runtime import console


def forecast(
    *,
    paths: From = None,
    exclude: Exclude = None,
    zone: Annotated[str | None, Parameter(help="The zone to lose, by name or id. Default: each in turn.")] = None,
    scenario: Annotated[Literal["shift", "outage", "removed"], Parameter(help="How. Default: outage.")] = "outage",
    peak: flags.Peak = None,
    scale: Annotated[
        list[str] | None, Parameter(help="NAMESPACE/NAME=N: scale a workload after the zone is lost. Repeatable.")
    ] = None,
    format: Format = "text",
    context: Context = None,
    target: Target = FROM_SETTINGS,
) -> None:
    """Say what becomes of each workload when a zone is lost."""
    from shiftbook.audit.forecast_report import forecast_report

    settings = target.settings()
    with no_cycle_collection():
        objects = read(paths, exclude, context, settings, peak=peak)
        found = forecast_report(objects, settings, zone, scenario, scale or [], peak or ())
    console.report(*found, format == "json")
