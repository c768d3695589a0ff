"""The `ui` command."""

import signal
from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from shiftbook.cli.servers import prefect_server
from shiftbook.runtime.console import tell
from shiftbook.runtime.interrupts import Interrupted, interruptible_once


def ui(*, local: Annotated[bool, Parameter(help="The local server, even if another is configured.")] = False) -> None:
    """Serve the Prefect UI, with every past run, until Ctrl-C."""
    from shiftbook.deployments.local import LocalServer
    from shiftbook.settings import home

    with suppress(Interrupted), interruptible_once(), prefect_server(local):
        from shiftbook.orchestration.server import configured_api, ui_address

        print(f"{ui_address()}/runs", flush=True)
        ours = LocalServer(home())
        if ours.running and ours.api == configured_api():
            tell("Press Ctrl-C to stop.")
            signal.pause()
