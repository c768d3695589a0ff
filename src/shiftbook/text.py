"""Reading and writing text for people."""

import json
from collections.abc import Iterable
from pathlib import Path

from shiftbook.errors import BadInput

MAX_TEXT_BYTES = 4 * 2**20


def decode(raw: bytes, source: object, errors: str = "strict") -> str:
    """Returns the text of a file. Every file that a user gives us is decoded here."""
    try:
        # The standard library follows a byte order mark, as Notepad and PowerShell write them.
        return str(raw, json.detect_encoding(raw[:4]), errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{source}, line {line}: this is not UTF-8 text. Save it as UTF-8.") from None


def read_text(path: Path) -> str:
    """Reads a file that a person wrote, such as the settings."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_TEXT_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_TEXT_BYTES // 2**20} MiB.")
    return decode(raw, path)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def listing(names: Iterable[str], most: int = 8) -> str:
    items = list(names)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
