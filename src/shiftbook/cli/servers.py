"""Finds or starts a Prefect server for a command, and sends it the runs that happened without it."""

import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from shiftbook.errors import Refused
from shiftbook.orchestration.password import password_file

log = logging.getLogger(__name__)

_DELIVERY_SECONDS = 20


@contextmanager
def prefect_server(local: bool = False, start: bool = True) -> Iterator[None]:
    """Points Prefect at the configured server or, if there is none, at the local one."""
    from shiftbook.deployments.local import NO_TELEMETRY, LocalServer

    os.environ.update(NO_TELEMETRY)
    from shiftbook.orchestration import server
    from shiftbook.runtime.outbox import is_empty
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
            if not local and not is_empty():
                _deliver_here()
            yield


def _deliver_here() -> None:
    from shiftbook.deployments.deliver import deliver

    try:
        deliver()
    except Exception as error:
        log.warning("Prefect did not take the records or events of earlier runs, which stay in the outbox: %r", error)


def send_outbox() -> bool:
    """Sends the outbox, and returns whether it is empty. Another process does it, so Prefect cannot hang this one."""
    from shiftbook.deployments.local import NO_TELEMETRY
    from shiftbook.runtime.outbox import is_empty

    if not is_empty():
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, "-P", "-m", "shiftbook.deployments.deliver"],
                env=os.environ | NO_TELEMETRY,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_DELIVERY_SECONDS,
                check=False,
            )
    return is_empty()
