"""How Shiftbook finds its own FIS experiments, and tells whether they have ended."""

from typing import NamedTuple

NOT_STARTED = "not started"  # the status of an experiment that FIS does not have
UNFINISHED = ("pending", "initiating", "running")  # the statuses in which an experiment can be stopped


class Key(NamedTuple):
    """Names one template, and the one experiment that is started from it."""

    token: str  # FIS answers a repeated token with what it made the first time
    tags: dict[str, str]
