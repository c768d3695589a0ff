"""A lock that the kernel frees when its process dies, which makes it a truthful sign of life."""

import fcntl
from pathlib import Path
from typing import IO


class FileLock:
    def __init__(self, path: Path) -> None:
        self._path = path.with_suffix(".lock")

    def own(self) -> IO[str]:
        """Takes the lock. It lasts until the file is closed, here and in any child that inherited it."""
        return self._take(fcntl.LOCK_EX)

    def share(self) -> IO[str]:
        return self._take(fcntl.LOCK_SH)

    @property
    def owned(self) -> bool:
        return self._would_block(fcntl.LOCK_SH)

    @property
    def shared(self) -> bool:
        return self._would_block(fcntl.LOCK_EX)

    def _would_block(self, mode: int) -> bool:
        try:
            self._take(mode | fcntl.LOCK_NB).close()
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def _take(self, mode: int) -> IO[str]:
        file = self._path.open("a")
        try:
            fcntl.flock(file, mode)
        except BaseException:
            file.close()
            raise
        return file
