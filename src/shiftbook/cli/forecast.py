"""The `forecast` command."""

from typing import Annotated, Literal

from cyclopts import Parameter

from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.cli.source import Context, Exclude, From, no_cycle_collection, read
from shiftbook.runtime import console


def forecast(
    *,
    paths: From = None,
    exclude: Exclude = None,
    zone: Annotated[str | None, Parameter(help="The zone to lose, by name or id. Default: each in turn.")] = None,
    scenario: Annotated[Literal["shift", "outage", "removed"], Parameter(help="How. Default: outage.")] = "outage",
    scale: Annotated[list[str] | None, Parameter(help="NAMESPACE/NAME=N: also scale a workload. Repeatable.")] = None,
    format: Format = "text",
    context: Context = None,
    target: Target = FROM_SETTINGS,
) -> None:
    """Say what becomes of each workload when a zone is lost."""
    from shiftbook.audit.forecast_report import forecast_report

    settings = target.settings()
    with no_cycle_collection():
        found = forecast_report(read(paths, exclude, context, settings), settings, zone, scenario, scale or [])
    console.report(*found, format == "json")
