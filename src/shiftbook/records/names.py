"""The names of the files that `history` reads: a drill's record, and an incident's write-up."""

from collections.abc import Iterable
from datetime import datetime
from typing import get_args

from shiftbook.model.drill_report import Depth

WRITE_UP_ENDING = "-write-up.json"
_OLD_WRITE_UP_ENDING = ".jsonl"  # older releases stored the same JSON under this ending
ENDINGS = (".json", _OLD_WRITE_UP_ENDING)


def present_name(name: str) -> str:
    """Returns the name that this release gives to the same file."""
    if name.endswith(_OLD_WRITE_UP_ENDING):
        return name.removesuffix(_OLD_WRITE_UP_ENDING) + WRITE_UP_ENDING
    return name


def drill_names(names: Iterable[str]) -> list[str]:
    return [name for name in names if not present_name(name).endswith(WRITE_UP_ENDING)]


def write_up_names(names: Iterable[str]) -> list[str]:
    """Returns the names of the write-ups. A write-up that was stored under both endings has only its present name."""
    found = {name for name in names if present_name(name).endswith(WRITE_UP_ENDING)}
    return sorted(name for name in found if name.endswith(WRITE_UP_ENDING) or present_name(name) not in found)


def depth_in_name(name: str) -> Depth:
    """Returns the depth in a drill's name. The name of a shift drill has none."""
    return next((depth for depth in get_args(Depth) if name.rpartition("/")[2][16:].startswith(f"-{depth}-")), "shift")


def with_depth(name: str, depth: Depth) -> str:
    """Puts a deeper drill's depth after the time in its name, so that `history` finds an old one without a search."""
    return name if depth == "shift" else f"{name[:16]}-{depth}{name[16:]}"


def time_in_name(name: str) -> datetime | None:
    """Returns the time at the start of a record's name, so that most records need not be opened."""
    try:
        return datetime.strptime(name.rpartition("/")[2][:16], "%Y%m%dT%H%M%S%z")
    except ValueError:
        return None
