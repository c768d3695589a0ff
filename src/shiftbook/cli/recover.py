"""The `recover` command."""

from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from shiftbook import flags
from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.cli.servers import send_outbox
from shiftbook.errors import Exit

Abandon = Annotated[bool, Parameter(help="Try once more, then leave as it is whatever cannot be restored.")]


def recover(
    *,
    abandon: Abandon = False,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Restore whatever a run that died had changed."""
    from shiftbook.clients.connection import cluster_name
    from shiftbook.recover import runbook
    from shiftbook.runtime.ending import run_with_cleanup
    from shiftbook.runtime.outbox import waiting_events
    from shiftbook.runtime.run import Run
    from shiftbook.runtime.terminal import Terminal

    settings, wrong = target.usable_settings()
    cluster_name(settings)
    run = Run(
        "recover", settings, dry_run=dry_run, yes=yes, terminal=Terminal(format, brief=False), wrong_settings=wrong
    )
    with run_with_cleanup(run):
        runbook.recover(run, abandon)
    with suppress(KeyboardInterrupt):
        if waiting_events() and not (dry_run or run.stopped_by):  # such as the verdict on a drill that died
            send_outbox()
    return run.result.exit_code
