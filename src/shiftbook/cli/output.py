"""Writing to the file or folder that --output names."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from shiftbook.errors import BadInput
from shiftbook.runtime.console import print_bytes

Output = Annotated[Path | None, Parameter(alias="-o", help="Write to this file, instead of stdout.")]


def write(chunks: Iterable[bytes], output: Path | None) -> None:
    if output is None or str(output) == "-":
        return print_bytes(chunks)
    try:
        with output.open("wb") as file:
            return file.writelines(chunks)
    except OSError as error:
        raise BadInput(f"Cannot write {output}: {error.strerror}.") from None


def write_files(files: dict[str, str], folder: Path) -> None:
    for path in dict.fromkeys([folder, *((folder / name).parent for name in files)]):
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"Cannot make the folder {path}: {error.strerror}.") from None
    for name, text in files.items():
        write([text.encode()], folder / name)
