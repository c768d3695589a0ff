"""Other people's files, which cannot be in this repository. A test that reads one skips without it."""

from pathlib import Path

import pytest

_SHARED = Path(__file__).parents[3] / "shared"


def outside_file(name):
    # Some other folder may be called that too.
    if not ((_SHARED / "corpus/SOURCES.md").is_file() and (_SHARED / name).exists()):
        pytest.skip(f"../shared/{name}, which is another project's, is not here")
    return _SHARED / name
