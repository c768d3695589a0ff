"""Which endings are notified, and sending a warning only once."""

import hashlib
import logging
from collections import deque

from shiftbook import clock
from shiftbook.changes import records
from shiftbook.clients.connection import Clients
from shiftbook.clients.notify import notify
from shiftbook.errors import ApiError, TimedOut
from shiftbook.report.record import about
from shiftbook.report.result import GAPS, Result
from shiftbook.report.verdict import next_step
from shiftbook.runtime.run import Run
from shiftbook.settings import Settings
from shiftbook.settings.schema import Event
from shiftbook.waiting import retrying

log = logging.getLogger(__name__)

_TOPICS_KEPT = 500
_WORST = 5


class Notifier:
    """Sends each topic once, among all watchers and sweeps. Without Kubernetes, once for each process."""

    def __init__(self, clients: Clients, settings: Settings) -> None:
        self._clients, self._settings = clients, settings
        self._seen: set[str] = set()
        self.sent: deque[str] = deque(maxlen=_TOPICS_KEPT)

    def send_once(self, event: Event, topic: str, title: str, advice: str = "") -> None:
        if self.is_new(topic):
            log.warning("%s", f"{title} {advice}".strip())
            notify(self._settings, event, title, advice or title)
            self.sent.append(title)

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
        lines = [*_about_an_incident(result), *result.problems, *_about_a_drill(result), result.report, result.url]
        lines = [about(result), *lines] if run.keeps_record else lines
        notify(
            run.settings,
            event,
            result.headline,
            "\n".join(filter(None, lines)) or result.headline,
            result.verdict == GAPS,
        )


def _about_an_incident(result: Result) -> list[str]:
    if not (incident := result.incident):
        return []
    who = next((f"Started by {approval.who}. " for approval in result.approvals if approval.approved), "")
    return [*([incident.now, f"{who}Reason: {incident.reason}"] if incident.reason else ()), *incident.dangers]


def _about_a_drill(result: Result) -> list[str]:
    if not result.drill:
        return []
    worst = [f"{gap.state.upper()} {gap.subject}: {gap.detail}" for gap in result.gaps[:_WORST] if gap.state != "gap"]
    then = [] if result.not_put_back else ["Next: {} `{}`".format(*next_step(result.drill, result.outcome))]
    return [*worst, *(f"Worse than last time: {line}" for line in result.worse[:_WORST]), *then, *result.limits]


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
            topic = f"sweep {clock.now():%F %H} {result.problems} {result.not_put_back}"
            return outcome if Notifier(run.clients, run.settings).is_new(topic) else None
        case "sweep" if result.problems or any(outcome.status == "undone" for outcome in result.steps):
            return outcome
    return None
