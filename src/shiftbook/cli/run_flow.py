"""The commands that run a flow."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from shiftbook import flags
from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.cli.servers import prefect_server
from shiftbook.errors import Exit

if TYPE_CHECKING:
    from shiftbook.runtime.result import Result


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


def drill(
    *,
    zone: flags.Zone = None,
    duration: flags.Duration = None,
    via: flags.Via = None,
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


def rebalance(
    *,
    method: flags.Method = "evict",
    print_policy: Annotated[bool, Parameter(help="Only print a safe policy for the descheduler.")] = False,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Move pods, within their PDBs, until workloads are spread again."""
    if print_policy:
        from shiftbook.audit.patch_files import to_yaml
        from shiftbook.audit.rules.descheduler import safe_policy

        policy = safe_policy(target.settings().rebalance)
        print(
            json.dumps(policy, indent=2)
            if format == "json"
            else to_yaml(policy, ["For descheduler 0.34 and later."]).rstrip()
        )
        return Exit.FINE
    return run_command("rebalance", target, format, method=method, dry_run=dry_run, yes=yes, reason=reason)


def offboard(
    *,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Undo what onboard and capacity --apply did, and only that."""
    return run_command("offboard", **locals())


def run_command(name: str, target: Target, format: str, **parameters: Any) -> Exit:
    return flow_result(name, target, format, **parameters).exit_code


def flow_result(name: str, target: Target, format: str, local: bool = False, **parameters: Any) -> Result:
    from shiftbook.clients.connection import cluster_name
    from shiftbook.drill.plan import drill_request
    from shiftbook.runtime.terminal import Terminal, command_terminal

    # The flow checks these too, but a typo should not have to wait for Prefect to start.
    settings = target.settings()
    if "duration" in parameters:
        drill_request(settings, *(parameters.get(name) for name in ("zone", "duration", "via", "observe", "hold")))  # type: ignore[arg-type]
    cluster_name(settings)

    token = command_terminal.set(Terminal(format))
    try:
        return launch_flow(name, local, cluster=target.cluster, region=target.region, **parameters)
    finally:
        command_terminal.reset(token)


def launch_flow(name: str, local: bool, **parameters: Any) -> Result:
    with prefect_server(local):
        from shiftbook.deployments.specs import flow_named
        from shiftbook.orchestration.server import call_flow

        return call_flow(flow_named(name), **parameters)
