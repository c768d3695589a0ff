"""Reads the output of an earlier `audit --format json`."""

from pathlib import Path

import msgspec

from shiftbook.errors import BadInput
from shiftbook.inputs.manifests import at, one_document, plainly
from shiftbook.model.baseline import Baseline

_HOW = "A baseline is what `shiftbook audit --format json` prints, for one cluster."


def read_baseline(path: Path) -> Baseline:
    body = one_document(path, _HOW)
    if (schema := at(body, "schema")) != 1:
        why = f"is of format {schema}, so it needs a newer Shiftbook" if isinstance(schema, int) else "has no `schema`"
        raise BadInput(f"{path} {why}. {_HOW}")
    try:
        return msgspec.convert(body, Baseline)
    except msgspec.ValidationError as error:
        raise BadInput(f"{path}: {plainly(error)}. {_HOW}") from None
