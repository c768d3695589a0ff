"""Reads flags, variables, .env and the settings file, and says which of them a bad value came from."""

import difflib
import io
import os
import tomllib
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import EnvSettingsSource, PydanticBaseSettingsSource, SettingsError

from shiftbook.errors import BadInput
from shiftbook.settings.schema import Settings
from shiftbook.text import read_text

PREFIX = "SHIFTBOOK_"
DEFAULT_FILE = Path("shiftbook.toml")
_NOT_SETTINGS = {"SHIFTBOOK_CONFIG", "SHIFTBOOK_HOME"}

Location = Sequence[str | int]


class _Layer(NamedTuple):
    values: dict[str, Any]
    origin: str  # may hold {key} or {variable}


class _Merged(Settings):
    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, settings_cls: object, init_settings: PydanticBaseSettingsSource, **_: object
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


def home() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "shiftbook"
    return Path(_variable("SHIFTBOOK_HOME") or state).expanduser().absolute()


def load_settings(**flags: str | None) -> Settings:
    layers = [
        _Layer({key: value for key, value in flags.items() if value is not None}, "the --{key} flag"),
        _from_variables(os.environ, "the variable {variable}"),
        _from_variables(_dotenv(), "{variable} in .env"),
        _from_file(),
    ]
    merged: dict[str, Any] = {}
    for layer in reversed(layers):
        merged = _overlay(merged, layer.values)
    try:
        return _Merged.model_validate(merged)
    except ValidationError as error:
        raise BadInput("\n".join(_explain(problem, layers) for problem in error.errors())) from None


def _variable(name: str) -> str | None:
    return os.environ.get(name) or _dotenv().get(name)


def _dotenv() -> dict[str, str | None]:
    path = Path(".env")
    if not path.is_file():
        return {}
    text = read_text(path)
    for binding in parse_stream(io.StringIO(text)):
        unusable = binding.error or (binding.key and binding.value is None)
        if unusable and PREFIX in binding.original.string.upper():
            raise BadInput(f".env, line {binding.original.line}: expected NAME=value.")
    return dotenv_values(stream=io.StringIO(text))


def _from_variables(variables: Mapping[str, str | None], origin: str) -> _Layer:
    ours = {
        name.lower(): value
        for name, value in variables.items()
        if value and name.upper().startswith(PREFIX) and name.upper() not in _NOT_SETTINGS
    }
    source = EnvSettingsSource(Settings)
    source.env_vars = ours
    try:
        values = source()
    except SettingsError as error:
        key = str(error).split('"')[1]
        where = origin.format(variable=PREFIX + key.upper())
        raise BadInput(f"Setting {key}, from {where}: a list or table must be written as JSON.") from None
    # The library passes over names that it does not know, and a typo must not pass.
    for name, value in ours.items():
        key = name.removeprefix(PREFIX.lower())
        if key.split("__")[0] not in values:
            values[key] = value
    return _Layer(values, origin)


def _from_file() -> _Layer:
    named = _variable("SHIFTBOOK_CONFIG")
    path = Path(named).expanduser() if named else DEFAULT_FILE
    if not named and not path.exists():
        return _Layer({}, "")
    try:
        return _Layer(tomllib.loads(read_text(path)), str(path).replace("{", "{{").replace("}", "}}"))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.") from None


def _overlay(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = _overlay(under[key], value) if both_tables else value
    return merged


def _explain(problem: ErrorDetails, layers: list[_Layer]) -> str:
    location = [part for part in problem["loc"] if part != "[key]"]
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] != "value_error":  # pydantic's own messages start with a capital
        message = message[0].lower() + message[1:]
    if not location:  # a rule over several settings, which names its own key
        key, message = message.split(": ", 1)
        location = [key]
    if problem["type"] == "extra_forbidden":
        message = "there is no such setting" + _suggestion(location)
    layer = max(layers, key=lambda layer: _depth(layer.values, location))
    set_here = location[: _depth(layer.values, location)]
    variable = PREFIX + "__".join(part for part in set_here if isinstance(part, str)).upper()
    origin = layer.origin.format(key=location[0], variable=variable)
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)[1:]
    return f"Setting {key}, from {origin}: {message}."


def _depth(values: Any, location: Location) -> int:
    for depth, part in enumerate(location):
        try:
            values = values[part]
        except (KeyError, IndexError, TypeError):
            return depth
    return len(location)


def _suggestion(location: Location) -> str:
    section: Any = Settings
    for part in location[:-1]:
        if isinstance(section, type) and issubclass(section, BaseModel):
            section = section.model_fields[str(part)].annotation
        else:
            section = typing.get_args(section)[-1]
    close = difflib.get_close_matches(str(location[-1]), section.model_fields, n=1)
    return f" (did you mean {close[0]}?)" if close else ""
