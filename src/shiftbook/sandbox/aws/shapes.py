"""Checks requests and answers against botocore's service models, and writes answers as each service does."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple
from xml.sax.saxutils import escape

_TYPES: dict[str, tuple[type, ...]] = {
    "structure": (dict,),
    "map": (dict,),
    "list": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "long": (int,),
    "float": (int, float),
    "double": (int, float),
    "timestamp": (int, float, datetime),
}


class Breach(NamedTuple):
    member: str
    how: str


def breaches(value: Any, shape: Any, name: str) -> Iterator[Breach]:
    """Lists where the value breaks the model. Members that the model lacks are ignored, as AWS ignores them."""
    limits, kind = shape.metadata, shape.type_name
    if kind in _TYPES and not issubclass(type(value), _TYPES[kind]):
        yield Breach(name, f"is no {kind}")
        return
    if kind == "structure":
        yield from (Breach(name, f"lacks {member}") for member in limits.get("required", ()) if member not in value)
        for member in sorted(value.keys() & shape.members.keys()):
            yield from breaches(value[member], shape.members[member], member)
    elif kind in ("list", "map"):
        for item in value if kind == "list" else value.values():
            yield from breaches(item, shape.member if kind == "list" else shape.value, name)
        for key in value if kind == "map" else ():
            yield from breaches(key, shape.key, f"a key of {name}")
    if kind in ("string", "list", "map", "integer"):
        size = value if kind == "integer" else len(value)
        if not limits.get("min", size) <= size <= limits.get("max", size):
            yield Breach(name, "is out of range")
    with suppress(re.error):  # some patterns only Java can read
        if "pattern" in limits and not re.fullmatch(limits["pattern"], value):
            yield Breach(name, f"must match {limits['pattern']}")
    if "enum" in limits and value not in limits["enum"]:
        yield Breach(name, f"must be one of {limits['enum']}")


def as_json(value: Any, shape: Any) -> Any:
    """Returns the answer as JSON, without the members that a stand-in keeps for itself."""
    if shape.type_name == "structure":
        present = ((name, member) for name, member in shape.members.items() if name in value)
        return {member.serialization.get("name", name): as_json(value[name], member) for name, member in present}
    if shape.type_name == "list":
        return [as_json(item, shape.member) for item in value]
    if shape.type_name == "map":
        return {key: as_json(item, shape.value) for key, item in value.items()}
    return value.timestamp() if isinstance(value, datetime) else value


def as_xml(value: Any, shape: Any) -> str:
    if shape.type_name == "structure":
        present = ((name, member) for name, member in shape.members.items() if name in value)
        return "".join(xml(m.serialization.get("name", name), as_xml(value[name], m)) for name, m in present)
    if shape.type_name == "list":
        tag = shape.member.serialization.get("name", "member")
        return "".join(xml(tag, as_xml(item, shape.member)) for item in value)
    if isinstance(value, datetime):
        return value.isoformat()
    return str(value).lower() if isinstance(value, bool) else escape(str(value))


def xml(tag: str, content: str) -> str:
    return f"<{tag}>{content}</{tag}>"
