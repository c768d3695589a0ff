"""The `onboard` command."""

from shiftbook import flags
from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.cli.run_flow import run_command
from shiftbook.errors import Exit


def onboard(
    *,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Register with ARC, make Karpenter follow shifts, and set up practice runs."""
    return run_command("onboard", **locals())
