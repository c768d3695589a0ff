"""The `drill` command."""

from shiftbook import flags
from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.cli.run_flow import run_command
from shiftbook.errors import Exit


def drill(
    *,
    zone: flags.Zone = None,
    duration: flags.Duration = None,
    via: flags.Via = None,
    depth: flags.Depth = None,
    observe: flags.Observe = False,
    hold: flags.Hold = False,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Shift away from one zone, measure what happens, and restore everything."""
    return run_command("drill", **locals())
