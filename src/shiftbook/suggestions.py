"""In a fleet, a command that Shiftbook suggests must name its cluster. Messages get that on their way out."""

import re
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

T = TypeVar("T")

# Not `approve`, whose run names it, nor what reads --from, nor an ARC comment, in which a run's id follows.
_COMMAND = re.compile(
    r"\bshiftbook (?:audit|capacity|doctor|drill|forecast|history|incident (?:start|extend|fence|end)|init|node-repair|"
    r"offboard|onboard|permissions(?: [a-z]+)*|rebalance|recover|status|watch)(?=[`.]|$| --(?!cluster|from|all))",
    re.MULTILINE,
)


def for_cluster(value: T, name: str) -> T:
    """A copy of a text, a document or a result. With no name, which is outside a fleet, the value itself."""
    return cast(T, _rewritten(value, name)) if name else value


def _rewritten(value: Any, name: str) -> Any:
    match value:
        case str():
            return _COMMAND.sub(lambda command: f"{command[0]} --cluster {name}", value)
        case Struct():
            return replace(value, **_rewritten(asdict(value), name))
        case dict() if type(value) is dict:
            return {key: _rewritten(item, name) for key, item in value.items()}
        case list():
            return [_rewritten(item, name) for item in value]
        case tuple():
            return getattr(value, "_make", tuple)(_rewritten(item, name) for item in value)
    return value
