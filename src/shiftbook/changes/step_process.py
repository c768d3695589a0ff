"""Runs the program of a team's step: with no shell and no terminal, for a limited time, and with limited output."""

import errno
import logging
import os
import selectors
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from shiftbook import clock
from shiftbook.durations import format_duration
from shiftbook.errors import NoGo, ShiftbookError, TimedOut

log = logging.getLogger(__name__)

MOST_OUTPUT = 8 * 1024  # bytes of each stream. A journal is a ConfigMap, which holds 1 MiB
_TICK = 0.1
_AFTER_A_TIMEOUT, _AFTER_A_STOP = 5, 1  # seconds from SIGTERM to SIGKILL. A drill's cancel waits for the second
_LAST_OUTPUT = 0.5  # seconds. A child that outlives the program may keep the pipes open for ever
_MOST_QUOTED = 300
# Standard input ends when Shiftbook dies. Without this, a step could go on after `recover` had undone it.
_KILL_AT_END_OF_INPUT = "import os, sys; os.read(0, 1); os.killpg(int(sys.argv[1]), 9)"
_HINTS = {
    errno.ENOENT: "If the program exists, check the interpreter in its #! line, and its line endings.",
    errno.ENOEXEC: "A script needs a #! line.",
    errno.EACCES: "The program must be executable.",
}


def as_variable(text: str, most_bytes: int) -> str:
    """Returns the start of the text, in a form that an environment variable can hold."""
    raw = text[:most_bytes].replace("\0", "\N{REPLACEMENT CHARACTER}").encode(errors="replace")
    return raw[:most_bytes].decode(errors="ignore")


class Output:
    """The start of one of a program's streams. Each line of that is logged as it arrives."""

    def __init__(self, label: str, secrets: Sequence[str] = ()) -> None:
        self._label, self._secrets = label, secrets
        self._start, self._end, self._logged, self._is_cut = b"", b"", 0, False

    @property
    def text(self) -> str:
        return as_variable(self._decoded(self._start), MOST_OUTPUT).rstrip("\r\n")

    @property
    def whole_lines(self) -> str:
        """Returns `text` without a line that is still being printed."""
        return as_variable(self._decoded(self._start[: self._logged]), MOST_OUTPUT).rstrip("\r\n")

    @property
    def last_line(self) -> str:
        return self._decoded(self._end).strip().rpartition("\n")[2][:_MOST_QUOTED]

    def add(self, chunk: bytes) -> None:
        self._end = (self._end + chunk)[-MOST_OUTPUT:]
        if self._is_cut:
            return
        whole = self._start + chunk
        self._start, self._is_cut = whole[:MOST_OUTPUT], len(whole) > MOST_OUTPUT
        self._log_until(len(self._start) if self._is_cut else self._start.rfind(b"\n") + 1)
        if self._is_cut:
            log.warning("%s printed more than %s KiB. The rest is dropped.", self._label, MOST_OUTPUT // 1024)

    def close(self) -> None:
        self._log_until(len(self._start))

    def _log_until(self, end: int) -> None:
        for line in filter(str.strip, self._decoded(self._start[self._logged : end]).splitlines()):
            log.info("%s: %s", self._label, as_variable(line, MOST_OUTPUT))
        self._logged = end

    def _decoded(self, raw: bytes) -> str:
        text = raw.decode(errors="replace")
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


def why_unusable(program: str, folder: Path) -> str:
    if "/" not in program:
        if shutil.which(program):
            return ""
        beside = f" For the file beside the settings, write ./{program}." if (folder / program).is_file() else ""
        return f"{program} is not on PATH.{beside}"
    if shutil.which(path := folder / program):
        return ""
    return f"{path} is not an executable file." if path.exists() else f"{path} does not exist."


def run_program(
    command: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    timeout: float,
    stdout: Output,
    stderr: Output,
    meanwhile: Callable[[], None],
) -> None:
    """Runs the program, and raises unless it exits with 0. Raises NoGo if it could not start, and so did nothing.

    `meanwhile` is called several times a second. If it raises, the program's process group is ended.
    """
    process = _start(command, folder, variables)
    with process, selectors.DefaultSelector() as pipes:
        assert process.stdout
        assert process.stderr
        pipes.register(process.stdout, selectors.EVENT_READ, stdout)
        pipes.register(process.stderr, selectors.EVENT_READ, stderr)

        def wait(seconds: float, check: Callable[[], None] = lambda: None) -> bool:
            deadline = clock.monotonic() + seconds
            while process.poll() is None and clock.monotonic() < deadline:
                if not _read(pipes, _TICK):
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_TICK)
                check()
            return process.poll() is not None

        try:
            with _killed_if_shiftbook_dies(process.pid):
                if is_late := not wait(timeout, meanwhile):
                    _signal_group(process, signal.SIGTERM)
                    wait(_AFTER_A_TIMEOUT, meanwhile)
                    _signal_group(process, signal.SIGKILL)
                _read(pipes, _LAST_OUTPUT)
        except BaseException:
            try:
                _signal_group(process, signal.SIGTERM)
                wait(_AFTER_A_STOP)
            finally:
                _signal_group(process, signal.SIGKILL)
            raise
        finally:
            stdout.close()
            stderr.close()
    said = f' Its last error line was "{stderr.last_line}".' if stderr.last_line else ""
    if is_late:
        raise TimedOut(f"{command[0]} was stopped at the step's timeout of {format_duration(timeout)}.{said}")
    if code := process.returncode:
        how = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
        raise ShiftbookError(f"{command[0]} {how}.{as_variable(said, MOST_OUTPUT)}")


def _start(command: Sequence[str], folder: Path, variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
    try:
        # A session of its own gives it a process group to signal, and no terminal to ask a question on.
        return subprocess.Popen(
            [_encoded(word) for word in command],
            cwd=folder,
            env={_encoded(name): _encoded(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        hint = _HINTS.get(error.errno or 0, "")
        raise NoGo(f"{command[0]} could not be started in {folder}: {error.strerror}. {hint}".strip()) from None


def _encoded(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:  # a locale that lacks one of the output's letters must not stop the undo
        return text.encode(errors="replace")


def _read(pipes: selectors.BaseSelector, seconds: float) -> bool:
    """Reads for so long, or until both pipes are closed. Returns whether one is still open."""
    deadline = clock.monotonic() + seconds
    while pipes.get_map() and (left := deadline - clock.monotonic()) > 0:
        for key, _ in pipes.select(left):
            if chunk := os.read(key.fd, 2**16):
                key.data.add(chunk)
            else:
                pipes.unregister(key.fileobj)
    return bool(pipes.get_map())


def _signal_group(process: subprocess.Popen[bytes], number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses to signal a group that has only zombies
        os.killpg(process.pid, number)


@contextmanager
def _killed_if_shiftbook_dies(group: int) -> Iterator[None]:
    command = [sys.executable, "-I", "-S", "-c", _KILL_AT_END_OF_INPUT, str(group)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as guard:
        try:
            yield
        finally:
            guard.kill()
