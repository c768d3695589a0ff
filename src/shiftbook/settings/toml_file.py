"""Reads the settings file. A file that is not valid TOML is never used in part."""

import re
import tomllib
from pathlib import Path
from typing import Any

from shiftbook.errors import BadInput, UnusableSettingsFile
from shiftbook.text import read_text

_MAX_DEPTH = 100
_TOO_DEEP = f"tables or arrays are nested more than {_MAX_DEPTH} deep"
_LONG_KEY = re.compile(rf"^(?:[^\n.=#,]+\.){{{_MAX_DEPTH}}}", re.M)  # the parser needs quadratic time for one
_ASSIGNMENT = re.compile(r"""^[ \t]*[\w"'./-]+[ \t]*=""", re.M)


def read_toml(path: Path) -> dict[str, Any]:
    text = ""
    try:
        text = read_text(path)
        if not _LONG_KEY.search(text) and _depth_of(values := tomllib.loads(text)) <= _MAX_DEPTH:
            return values
        why = _TOO_DEEP
    except BadInput as error:
        raise UnusableSettingsFile(str(error), {}) from None
    except RecursionError:
        why = _TOO_DEEP
    except ValueError as error:  # also for a number with thousands of digits
        why = str(error).replace("at end of document", _where_it_is_left_open(text))
    is_a_fleet = "[clusters." in text
    apparent = {} if is_a_fleet else _apparent_cluster(text)
    raise UnusableSettingsFile(f"{path} is not valid TOML: {why}.", apparent, is_a_fleet)


def _where_it_is_left_open(text: str) -> str:
    """Returns where an array or a string was left open. The parser names no line for that."""
    start = max((found.start() for found in _ASSIGNMENT.finditer(text)), default=0)
    try:
        tomllib.loads(text[:start])
    except ValueError:
        return f"at line {len(text.splitlines())}, where the file ends. An earlier bracket or quote is not closed"
    line = text.count("\n", 0, start) + 1
    return f"at the end of the file. Look for a bracket or a quote that is not closed, from line {line} on"


def _depth_of(value: object) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth_of, inner), default=0)


def _apparent_cluster(text: str) -> dict[str, str]:
    """Returns the `cluster` and `region` that a broken file seems to give."""
    above_any_table = re.split(r"(?m)^[ \t]*\[", text, maxsplit=1)[0]
    found = re.findall(r"""(?m)^[ \t]*(cluster|region)[ \t]*=[ \t]*["']([\w-]+)["']""", above_any_table)
    return dict(found)
