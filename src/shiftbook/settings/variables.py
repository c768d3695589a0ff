"""SHIFTBOOK_ variables as nested values. The library is slow to import, so this is loaded only if there are any."""

from typing import Any

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from shiftbook.settings.schema import Settings


class _Shape(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix="SHIFTBOOK_", env_nested_delimiter="__", defer_build=True)


class _Source(EnvSettingsSource):
    def decode_complex_value(self, field_name: str, field: FieldInfo, value: Any) -> Any:
        splits_itself = field and any(isinstance(rule, BeforeValidator) for rule in field.metadata)
        try:
            return value if splits_itself else super().decode_complex_value(field_name, field, value)
        except RecursionError:
            raise ValueError("nested too deeply") from None  # the library reports this as not JSON


def nested(variables: dict[str, str]) -> dict[str, Any]:
    """Returns the variables, whose names must be in lower case, as nested values.

    Raises KeyError with the name of a setting that should be JSON and is not.
    """
    source = _Source(_Shape)
    source.env_vars = variables
    try:
        return source()
    except SettingsError as error:
        raise KeyError(str(error).split('"')[1]) from None
