"""Notifications, through Apprise. One that fails is only logged, and a URL never is."""

import logging
import threading
import traceback
from contextlib import suppress
from typing import Any

import apprise

from shiftbook.settings.schema import Event, Settings
from shiftbook.suggestions import for_cluster

log = logging.getLogger(__name__)

_PATIENCE = 10
_TONES: dict[Event, Any] = {
    "approval": apprise.NotifyType.INFO,
    "passed": apprise.NotifyType.SUCCESS,
    "skipped": apprise.NotifyType.WARNING,
    "shift": apprise.NotifyType.WARNING,
}


def notify(settings: Settings, event: Event, title: str, body: str, has_gaps: bool = False) -> None:
    if event not in settings.notify.on or not settings.notify.urls:
        return
    if name := settings.fleet_name:
        title, body = for_cluster((f"[{name}] {title}", f"{body}\nCommands for it need: --cluster {name}"), name)
    for number in deliver([url.get_secret_value() for url in settings.notify.urls], event, title, body, has_gaps):
        log.warning("The notification to notify.urls[%s] was not delivered.", number)


def is_valid(url: str) -> bool:
    _keep_urls_out_of_logs()
    return bool(apprise.Apprise().add(url))


def deliver(urls: list[str], event: Event, title: str, body: str, has_gaps: bool = False) -> list[int]:
    """Returns the places in the list of those that it did not reach."""
    _keep_urls_out_of_logs()
    delivered: set[int] = set()

    def send(number: int, url: str) -> None:
        service = apprise.Apprise()
        tone = apprise.NotifyType.WARNING if has_gaps else _TONES.get(event, apprise.NotifyType.FAILURE)
        with suppress(Exception):
            if service.add(url) and service.notify(body, title, tone, body_format=apprise.NotifyFormat.TEXT):
                delivered.add(number)

    senders = [threading.Thread(target=send, args=numbered, daemon=True) for numbered in enumerate(urls)]
    for sender in senders:
        sender.start()
    for sender in senders:
        sender.join(_PATIENCE)
    return [number for number in range(len(urls)) if number not in delivered]


def _keep_urls_out_of_logs() -> None:
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.startswith(("apprise", "urllib3", "requests")) and isinstance(logger, logging.Logger):
            logger.addFilter(_is_not_from_apprise)


def _is_not_from_apprise(_: logging.LogRecord) -> bool:
    """By the stack, since it sends from threads of its own."""
    return not any(frame.f_globals.get("__name__", "").startswith("apprise") for frame, _ in traceback.walk_stack(None))
