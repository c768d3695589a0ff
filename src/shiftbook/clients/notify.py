"""Notifications, through Apprise. One that fails is only logged, and a URL never is."""

import logging
import threading
from contextlib import suppress
from typing import Any

import apprise

from shiftbook.settings.schema import Event, Notify

log = logging.getLogger(__name__)

_PATIENCE = 10
_SENDER = "notify"
_TONES: dict[Event, Any] = {
    "approval": apprise.NotifyType.INFO,
    "passed": apprise.NotifyType.SUCCESS,
    "skipped": apprise.NotifyType.WARNING,
}


def notify(settings: Notify, event: Event, title: str, body: str) -> None:
    if event not in settings.on:
        return
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.startswith(("apprise", "urllib3", "requests")) and isinstance(logger, logging.Logger):
            logger.addFilter(_is_not_from_a_sender)  # their lines quote URLs
    delivered: set[int] = set()

    def send(number: int, url: str) -> None:
        service, tone = apprise.Apprise(), _TONES.get(event, apprise.NotifyType.FAILURE)
        with suppress(Exception):
            if service.add(url) and service.notify(body, title, tone, body_format=apprise.NotifyFormat.TEXT):
                delivered.add(number)

    urls = enumerate(url.get_secret_value() for url in settings.urls)
    senders = [threading.Thread(target=send, args=numbered, name=_SENDER, daemon=True) for numbered in urls]
    for sender in senders:
        sender.start()
    for number, sender in enumerate(senders):
        sender.join(_PATIENCE)
        if number not in delivered:
            log.warning("The notification to notify.urls[%s] was not delivered.", number)


def _is_not_from_a_sender(record: logging.LogRecord) -> bool:
    return record.threadName != _SENDER and not record.name.startswith("apprise")
