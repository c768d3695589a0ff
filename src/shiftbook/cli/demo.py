"""The `demo` command."""

from __future__ import annotations

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from shiftbook import flags
from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.cli.run_flow import flow_result
from shiftbook.cli.sandbox import SandboxPaths, sandbox_spec, start_sandbox
from shiftbook.errors import Exit
from shiftbook.runtime.console import show, tell
from shiftbook.runtime.interrupts import interruptible_once

if TYPE_CHECKING:
    from shiftbook.sandbox.handle import Sandbox

log = logging.getLogger(__name__)


def demo(
    *,
    paths: SandboxPaths = None,
    zone: Annotated[str | None, Parameter(help="The zone to lose. Default: the first.")] = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Run the whole lifecycle in a sandbox. It needs no AWS account.

    With --from, it then fails the zone outright and runs the incident, on a copy of your cluster.
    """
    from shiftbook.cli.sandbox_report import describe_load
    from shiftbook.deployments.local import LocalServer
    from shiftbook.model.aws import find_zone
    from shiftbook.sandbox.demo_load import following_load
    from shiftbook.sandbox.handle import Sandbox
    from shiftbook.settings import home

    spec = sandbox_spec(paths, 3, target, attached=True)
    with interruptible_once(), ExitStack() as stack:
        sandbox = Sandbox(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shiftbook-")), "sandbox"))
        stack.enter_context(LocalServer(home()).in_use())
        stack.callback(sandbox.stop)
        start_sandbox(sandbox, spec)
        zones = sandbox.started.zones
        lost = (find_zone(zones, zone) if zone else zones[0]).name
        stack.enter_context(_environment(sandbox.environment(dict(os.environ)) | {"SHIFTBOOK_HOME": str(home())}))
        stack.enter_context(chdir(sandbox.folder))  # away from any .env that is meant for a real cluster
        outage = bool(paths) and not dry_run
        given = {"zone": lost, "keep": outage, "hold": True, "dry_run": dry_run, "yes": yes}
        moments = [] if paths else stack.enter_context(following_load(sandbox.admin()))
        result = flow_result("lifecycle", FROM_SETTINGS, format, True, **given)
        if measured := describe_load(moments):
            show(measured)
        code = result.exit_code
        if outage and all(approval.approved for approval in result.approvals):
            code = max(code, _rehearse_outage(sandbox, lost, yes, onboarded=result.drill is not None))
    local = " --local" if "PREFECT_API_URL" in os.environ else ""
    tell(f"\nThe sandbox is gone. To see this run in Prefect: shiftbook ui{local}")
    if result.report:
        tell(f"Open the drill's report: {Path(result.report).as_uri()}", "bold")
    return code


def _rehearse_outage(sandbox: Sandbox, zone: str, yes: bool, onboarded: bool) -> Exit:
    from shiftbook.cli.sandbox_report import describe_failure
    from shiftbook.sandbox import settling

    def flow(name: str, **parameters: Any) -> Exit:
        with redirect_stdout(sys.stderr):  # stdout has the drill's result, which may be JSON
            return flow_result(name, FROM_SETTINGS, "text", True, yes=yes, **parameters).exit_code

    # A drill that was refused has onboarded nothing, and a real outage would not ask.
    if not onboarded and (code := flow("onboard")) != Exit.FINE:
        return code
    log.info("Failing %s outright, which a shift never does.", zone)
    show(describe_failure(settling.fail_zone(sandbox, zone)))
    if (code := flow("incident_start", zone=zone, reason="a rehearsal", now=True)) == Exit.REFUSED:
        return code
    log.info("Bringing %s back.", zone)
    settling.heal(sandbox)
    return max(code, flow("incident_end", rebalance=True))


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
