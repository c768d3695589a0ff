"""The `lifecycle` command."""

from shiftbook import flags
from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.cli.run_flow import run_command
from shiftbook.errors import Exit


def lifecycle(
    *,
    zone: flags.Zone = None,
    duration: flags.Duration = None,
    keep: flags.Keep = False,
    hold: flags.Hold = False,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Onboard, drill, rebalance and offboard, in one run."""
    return run_command("lifecycle", **locals())
