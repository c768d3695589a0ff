"""The `status` command."""

from shiftbook.cli.options import FROM_SETTINGS, All, Format, Target
from shiftbook.errors import Exit
from shiftbook.runtime import console


def status(*, everything: All = False, format: Format = "text", target: Target = FROM_SETTINGS) -> Exit:
    """Show which zone is unhealthy and whether it is safe to leave, with any shifts and holds."""
    from shiftbook.cli.fleet import ask_each
    from shiftbook.render.fleet import describe_fleet, fleet_json, worst_code
    from shiftbook.status.fleet_report import STATUS_COLUMNS, status_answer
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
