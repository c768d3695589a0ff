"""Arguments in, exit code out. Prefect, botocore and kubernetes are imported only by commands that use them."""

import io
import logging
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Group, Parameter

from shiftbook.cli import (
    approve,
    audit,
    capacity,
    demo,
    deployments,
    doctor,
    drill,
    forecast,
    history,
    incident,
    init,
    lifecycle,
    node_repair,
    offboard,
    onboard,
    permissions,
    rebalance,
    recover,
    sandbox,
    serve,
    snapshot,
    status,
    ui,
    upgrade_check,
    watch,
)
from shiftbook.cli.without_settings import advice_for
from shiftbook.errors import Exit, ShiftbookError, UnusableSettingsFile
from shiftbook.runtime.console import ProgressHandler, tell
from shiftbook.suggested_command import suggesting_for


def completion(shell: Annotated[Literal["bash", "zsh", "fish"], Parameter(help="Yours.")], /) -> None:
    """Print a script that completes commands and flags."""
    print(build_app().generate_completion(prog_name="shiftbook", shell=shell))


_COMMANDS: dict[str, list[Callable[..., object]]] = {
    "Try it": [demo.demo],
    "Predict": [audit.audit, forecast.forecast, snapshot.snapshot],
    "Prepare": [capacity.capacity, upgrade_check.upgrade_check, node_repair.node_repair],
    "Runbooks": [lifecycle.lifecycle, onboard.onboard, drill.drill, rebalance.rebalance, offboard.offboard],
    "In an outage": [status.status, watch.watch],
    "Around a run": [init.init, history.history, recover.recover, approve.approve, approve.reject],
    "Prefect": [ui.ui, serve.serve, deployments.deployments],
    "Install": [doctor.doctor, permissions.permissions, completion],
}
_SUBCOMMANDS: dict[str, list[Callable[..., object]]] = {
    "sandbox": [sandbox.up, sandbox.fail_zone, sandbox.heal, sandbox.down],
    "incident": [incident.start, incident.extend, incident.fence, incident.end],
}


def build_app() -> App:
    app = App(
        name="shiftbook",
        help="Lose an Availability Zone calmly: ARC zonal shift runbooks for EKS and Karpenter.",
        version=lambda: version("shiftbook"),
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_value",
    )
    groups = {title: Group(title, sort_key=index) for index, title in enumerate([*_COMMANDS, "Other"])}
    for title, commands in _COMMANDS.items():
        for index, command in enumerate(commands):
            app.command(command, group=groups[title], sort_key=index)
    local = App(name="sandbox", help="A local cluster and AWS stand-in, in the background.", group=groups["Try it"])
    outage = App(
        name="incident", help="Leave a failing zone, and come back.", group=groups["In an outage"], sort_key=0.5
    )
    for parent in (local, outage):
        for index, command in enumerate(_SUBCOMMANDS[parent.name[0]]):
            parent.command(command, sort_key=index)
        app.command(parent)
    app["--help"].group = app["--version"].group = groups["Other"]
    return app


def run(arguments: list[str]) -> int:
    logger, progress = logging.getLogger("shiftbook"), ProgressHandler()
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(progress)
    arguments = ["./-" if word == "-" else word for word in arguments]  # the parser would take it for a flag
    try:
        with suggesting_for(""):  # until the command reads its settings
            return int(build_app()(arguments, exit_on_error=False) or Exit.FINE)
    except CycloptsError:
        return Exit.BAD_INPUT
    except ShiftbookError as error:
        tell(str(error), "red")
        if isinstance(error, UnusableSettingsFile) and (advice := advice_for(error, arguments)):
            tell(advice)
        return error.exit_code
    except KeyboardInterrupt:
        tell("Interrupted.", "red")
        return Exit.REFUSED
    finally:
        logger.removeHandler(progress)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # an ASCII locale has no arrows
    sys.exit(run(sys.argv[1:]))
