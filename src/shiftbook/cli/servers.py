"""Finding or starting a Prefect server, and the commands that keep one running."""

import logging
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated

from cyclopts import Parameter

from shiftbook.cli.options import FROM_SETTINGS, Target
from shiftbook.errors import Refused
from shiftbook.orchestration.password import password_file
from shiftbook.runtime.console import tell
from shiftbook.runtime.interrupts import Interrupted, interruptible_once

log = logging.getLogger(__name__)

_DELIVERY_SECONDS = 20


@contextmanager
def prefect_server(local: bool = False, start: bool = True) -> Iterator[None]:
    """The configured server or, if there is none, the local one."""
    from shiftbook.deployments.local import NO_TELEMETRY, LocalServer

    os.environ.update(NO_TELEMETRY)
    from shiftbook.orchestration import server
    from shiftbook.runtime.outbox import waiting
    from shiftbook.settings import home

    # Prefect's own lines, tracebacks among them, still reach the UI.
    logging.getLogger().handlers = [logging.NullHandler()]
    with ExitStack() as stack:
        ours, api = LocalServer(home()), server.configured_api()
        if is_local := local or not api or (ours.running and api == ours.api):
            if not ours.running:
                if not start:
                    raise Refused("No run is waiting: no Prefect server is configured, or running locally.")
                log.info("Starting a local Prefect server. Its database is in %s.", ours.folder)
            stack.enter_context(ours.in_use())
            api = ours.wait()
            if start:
                log.info(
                    "To log in to the Prefect UI, paste the output of: cat %s", shlex.quote(str(password_file(home())))
                )
        with server.using(api or "", is_local):
            if not local and waiting():
                _deliver_here()
            yield


def _deliver_here() -> None:
    from shiftbook.deployments.deliver import deliver

    try:
        deliver()
    except Exception as error:
        log.warning("Prefect did not take the records of earlier runs, which stay in the outbox: %r", error)


def send_outbox() -> bool:
    """Whether it is empty now. In a process of its own, so that Prefect can neither slow nor hang this one."""
    from shiftbook.deployments.local import NO_TELEMETRY
    from shiftbook.runtime.outbox import waiting

    if waiting():
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, "-P", "-m", "shiftbook.deployments.deliver"],
                env=os.environ | NO_TELEMETRY,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_DELIVERY_SECONDS,
                check=False,
            )
    return not waiting()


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


def serve(*, target: Target = FROM_SETTINGS) -> None:
    """Register the flows with their schedules, and run them, with no work pool."""
    target.settings()  # a typo should not have to wait for Prefect to start
    with prefect_server():
        from shiftbook.deployments.serving import serve_all

        serve_all(**target.flags())


def deployments(*, target: Target = FROM_SETTINGS) -> None:
    """Print a prefect.yaml for `prefect deploy --all`, with each cluster's flows and schedules."""
    from shiftbook.deployments.specs import prefect_yaml

    print(prefect_yaml(**target.flags()), end="")
