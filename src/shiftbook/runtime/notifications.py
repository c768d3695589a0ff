"""Which endings are notified, and sending a warning only once."""

import hashlib
import logging
from datetime import UTC, datetime

from shiftbook.changes import records
from shiftbook.clients.connection import Clients
from shiftbook.clients.notify import notify
from shiftbook.errors import ApiError, TimedOut
from shiftbook.runtime.run import Run
from shiftbook.settings import Settings
from shiftbook.settings.schema import Event
from shiftbook.waiting import retrying

log = logging.getLogger(__name__)

_TOPICS_KEPT = 500


class Notifier:
    """Sends each topic once, among all watchers and sweeps. Without Kubernetes, once for each process."""

    def __init__(self, clients: Clients, settings: Settings) -> None:
        self._clients, self._settings = clients, settings
        self._seen: set[str] = set()

    def send_once(self, event: Event, topic: str, title: str, advice: str = "") -> None:
        if self.is_new(topic):
            log.warning("%s", f"{title} {advice}".strip())
            notify(self._settings, event, title, advice or title)

    def is_new(self, topic: str) -> bool:
        if topic in self._seen:
            return False
        self._seen.add(topic)
        try:
            self._clients.reach_kubernetes()
            return retrying(lambda: self._claim(topic), self._clients.timing.retry, retries=1)
        except (ApiError, TimedOut):
            return True

    def _claim(self, topic: str) -> bool:
        mark = hashlib.sha256(topic.encode()).hexdigest()[:12]

        def add(data: dict[str, str]) -> dict[str, str] | None:
            told = data.get("told", "").split()
            return None if mark in told else {"version": "1", "told": " ".join([*told[-_TOPICS_KEPT:], mark])}

        records.ensure_namespace(self._clients.kube)
        return records.update(self._clients.kube, "notices", "notices", add)


def notify_result(run: Run) -> None:
    result = run.result
    if run.notified != result.headline and (event := _notification_event(run)):
        run.notified = result.headline
        warnings = result.incident.dangers if result.incident else [f"Worse than last time: {w}" for w in result.worse]
        lines = [*result.problems, *warnings, result.report, result.url]
        notify(run.settings, event, result.headline, "\n".join(filter(None, lines)) or result.headline)


def _notification_event(run: Run) -> Event | None:
    result = run.result
    outcome: Event | None = None if run.dry_run else "aborted" if result.outcome == "stopped" else result.outcome
    match run.notifies:
        case "outcome":
            return outcome
        case "incident" if result.incident and result.incident.timeline:
            return "shift"
        case "problems" if result.problems and result.outcome != "skipped":
            return "warning"
        case "sweep" if run.lock and result.problems:  # the same trouble is sent once in an hour
            topic = f"sweep {datetime.now(UTC):%F %H} {result.problems} {result.not_put_back}"
            return outcome if Notifier(run.clients, run.settings).is_new(topic) else None
        case "sweep" if result.steps or result.problems:
            return outcome
    return None
