"""Runs a flow for a command, with its questions and its result in the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shiftbook.cli.options import Target
from shiftbook.cli.servers import prefect_server
from shiftbook.errors import Exit

if TYPE_CHECKING:
    from shiftbook.runtime.result import Result


def run_command(name: str, target: Target, format: str, **parameters: Any) -> Exit:
    return flow_result(name, target, format, **parameters).exit_code


def flow_result(name: str, target: Target, format: str, local: bool = False, **parameters: Any) -> Result:
    from shiftbook.clients.connection import cluster_name
    from shiftbook.drill.plan import drill_request
    from shiftbook.runtime.terminal import Terminal, command_terminal

    # The flow checks these too, but a typo should not have to wait for Prefect to start.
    settings = target.settings()
    if "duration" in parameters:
        names = ("zone", "duration", "via", "observe", "hold", "depth")
        drill_request(settings, *map(parameters.get, names))  # type: ignore[arg-type]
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
