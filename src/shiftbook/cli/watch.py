"""The `watch` command. It uses no Prefect, which gets the record of each reaction afterwards."""

import logging
import threading
from contextlib import closing, suppress

from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.cli.servers import send_outbox
from shiftbook.errors import Refused
from shiftbook.runtime.interrupts import Interrupted, interruptible_once
from shiftbook.suggested_command import suggest

log = logging.getLogger(__name__)
_REDELIVER_EVERY = 600


def watch(*, format: Format = "text", target: Target = FROM_SETTINGS) -> None:
    """Say when a zone turns unhealthy, hold the cluster for shifts that others start, and renew an incident's."""
    from shiftbook.clients.connection import Clients
    from shiftbook.clients.store import why_not_durable
    from shiftbook.runtime.terminal import Terminal
    from shiftbook.watch.poller import ShiftPoller
    from shiftbook.watch.runbook import watch_shifts

    settings, reacted = target.settings(), threading.Event()
    if why := why_not_durable(settings):
        raise Refused(why)

    def keep_delivering() -> None:
        while True:
            reacted.clear()
            send_outbox()
            reacted.wait(_REDELIVER_EVERY)

    clients = Clients(settings).check_identity_if_possible()
    threading.Thread(target=keep_delivering, name="outbox", daemon=True).start()
    with suppress(Interrupted), interruptible_once(), closing(ShiftPoller(clients, settings)) as poller:
        watch_shifts(poller, Terminal(format), reacted)
    log.info(f"Stopped. Any hold stays until `watch` runs again, or `{suggest('incident end')}`.")
