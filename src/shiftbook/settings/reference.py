"""`python -m shiftbook.settings.reference` prints the table in docs/settings.md."""

import json
import typing
from collections.abc import Iterator

from pydantic import BaseModel

from shiftbook.durations import format_duration, parse_duration
from shiftbook.settings.schema import Settings


def settings_table() -> str:
    return "\n".join(["| Setting | Default | Meaning |", "|---|---|---|", *_rows(Settings, "")])


def _rows(section: type[BaseModel], prefix: str) -> Iterator[str]:
    for name, field in section.model_fields.items():
        inner = (typing.get_args(field.annotation) or [field.annotation])[-1]
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            each = {list: "[]", dict: '."ns/name"'}.get(typing.get_origin(field.annotation), "")  # type: ignore[arg-type]
            yield from _rows(inner, f"{prefix}{name}{each}.")
            continue
        if field.is_required() or field.default in (None, [], {}):
            default = ""
        elif any(getattr(rule, "func", None) is parse_duration for rule in field.metadata):
            default = f'`"{format_duration(field.default)}"`'
        else:
            default = f"`{json.dumps(field.default)}`"
        yield f"| `{prefix}{name}` | {default} | {field.description} |"


if __name__ == "__main__":
    print(settings_table())
