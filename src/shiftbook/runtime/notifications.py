"""Which endings of a run are notified, and what the message says."""

from collections import defaultdict
from collections.abc import Sequence

from shiftbook import clock
from shiftbook.errors import Exit
from shiftbook.model.notices import NOT_RESTORED, Message, zone_trouble
from shiftbook.runtime.notifier import Notifier
from shiftbook.runtime.result import GAPS
from shiftbook.runtime.run import Run
from shiftbook.settings.schema import Event

_MOST_LEFT = 10  # changes that a message lists as not put back


def notifier_of(run: Run) -> Notifier:
    return Notifier(run.clients if run.lock else None, run.settings)


def notify_result(run: Run) -> None:
    if run.dry_run or run.is_one_of_many:  # a fleet's command sends one message for all its runs
        return
    result, message = run.result, message_of(run)
    if message and _has_news(run):
        run.notified, notifier = result.headline, notifier_of(run)
        if run.notifies == "sweep" and result.problems:  # the same trouble is sent once in an hour
            notifier.send_once(f"sweep {clock.now():%F %H} {result.problems} {result.not_put_back}", message)
        elif (failed := notifier.send(message)) and result.incident:
            result.incident.warnings += not_delivered(failed)
    resolve_pages(run)


def _has_news(run: Run) -> bool:
    return run.notified != run.result.headline or len(run.result.problems) > run.problems_notified


def notify_early(run: Run) -> None:
    """Notifies of the result so far. The run's end notifies again only of a new headline or a new problem."""
    problems = len(run.result.problems)  # first, since a step may fail meanwhile
    notify_result(run)
    run.notified, run.problems_notified = run.result.headline, problems
    run.report_early()


def notify_fleet(runs: Sequence[Run], headline: str, failures: Sequence[str]) -> list[str]:
    """Sends one message, and so one page, for all the runs of a command with --all. Returns a warning for each miss.

    A target hears only of the clusters whose settings name it. `failures` are of clusters that had no run.
    """
    told = [(run, message, notifier_of(run)) for run in runs if (message := message_of(run))]
    # A run that failed before it changed anything has no message of its own, and is what the reader must act on.
    untold = (run.result for run in runs if run.result.problems and not message_of(run))
    failures = [*failures, *(f"[{one.cluster}] WARNING: {one.headline} {' '.join(one.problems)}" for one in untold)]
    told.sort(key=lambda one: not one[1].trouble)  # a page is noted in the first cluster, whose `end` resolves it
    audiences: dict[tuple[int, ...], set[str]] = defaultdict(set)
    for url in {target.id for *_, notifier in told for target in notifier.targets}:
        having = (n for n, (*_, notifier) in enumerate(told) if any(target.id == url for target in notifier.targets))
        audiences[tuple(having)].add(url)
    warnings = []
    for clusters, urls in sorted(audiences.items()):
        parts = [f"[{run.result.cluster}] {one.title}\n{one.body}" for run, one, _ in (told[n] for n in clusters)]
        _, first, notifier = told[clusters[0]]
        message = Message(first.event, headline, "\n\n".join([*failures, *parts]), first.trouble)
        targets = [target for target in notifier.targets if target.id in urls]
        warnings += not_delivered(notifier.send(message, targets, names_its_clusters=True))
    for run in runs:
        resolve_pages(run)
    return warnings


def resolve_pages(run: Run) -> None:
    troubles = [one for one in run.resolves if one != NOT_RESTORED or run.result.exit_code != Exit.NOT_RESTORED]
    if troubles:
        # An incident's start pages even while Kubernetes, which keeps the list of open pages, does not answer.
        of_zones = [one for one in troubles if run.result.incident and one.startswith(zone_trouble(""))]
        notifier_of(run).resolve(troubles, run.result.headline, even_if_not_noted=of_zones)


def not_delivered(targets: list[str]) -> list[str]:
    later = "`watch` and the sweep send it again, if they have that URL. Tell your team yourself."
    return [f"The notification to {target} was not delivered. {later}" for target in targets]


def message_of(run: Run) -> Message | None:
    if not (event := _notification_event(run)):
        return None
    result, trouble = run.result, run.trouble
    if result.exit_code == Exit.NOT_RESTORED and run.notifies in ("outcome", "sweep"):
        trouble = NOT_RESTORED
    left = result.not_put_back if result.exit_code == Exit.NOT_RESTORED else []  # a draft lists what is under way
    to_do = [f"Still to do: {line}" for line in left[:_MOST_LEFT]]
    more = f"Still to do: {len(left) - _MOST_LEFT} more." if left[_MOST_LEFT:] else ""
    lines = [*run.reporter.notification_lines(result), *to_do, more, result.report, result.url]
    return Message(event, result.headline, "\n".join(filter(None, lines)), trouble, result.verdict == GAPS)


def _notification_event(run: Run) -> Event | None:
    result = run.result
    outcome: Event = "aborted" if result.outcome == "stopped" else result.outcome
    match run.notifies:
        case "outcome":
            return outcome
        case "incident" if result.incident and (result.incident.timeline or run.trouble):
            return "shift"
        case "problems" if result.problems and result.outcome != "skipped":
            return "warning"
        case "sweep" if result.problems or any(outcome.status == "undone" for outcome in result.steps):
            return outcome
    return None
