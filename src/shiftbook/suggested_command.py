"""Builds the commands that messages suggest. In a fleet, each must name its cluster."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# The fleet's name for the cluster that this thread is working on. It is empty outside a fleet.
fleet_cluster: ContextVar[str] = ContextVar("fleet_cluster", default="")


def suggest(command: str, *flags: str) -> str:
    """Returns a command line that is ready to paste, such as `shiftbook incident start --cluster eu --zone a`."""
    which = ["--cluster", name] if (name := fleet_cluster.get()) else []
    return shlex.join(["shiftbook", *command.split(), *which, *flags])


@contextmanager
def suggesting_for(fleet_name: str) -> Iterator[None]:
    """Makes the commands that are suggested in this block name that cluster."""
    before = fleet_cluster.set(fleet_name)
    try:
        yield
    finally:
        fleet_cluster.reset(before)
