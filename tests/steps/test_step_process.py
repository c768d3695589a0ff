import logging
import os
from pathlib import Path
from unittest.mock import patch

import pytest

from shiftbook.changes.step_process import MOST_OUTPUT, Output, as_variable, run_program
from shiftbook.errors import NoGo, Refused, ShiftbookError, TimedOut
from support.steps import is_alive
from support.waiting import eventually

STUBBORN_CHILD = "trap '' TERM; sleep 600 & echo $! > child; echo begun; wait"


def run(script, timeout=60, meanwhile=lambda: None, stdout=None):
    stdout, command = stdout or Output("out"), ["sh", "-c", script] if isinstance(script, str) else script
    run_program(command, Path.cwd(), os.environ, timeout, stdout, Output("err"), meanwhile)
    return stdout.text


def child():
    return Path("child").exists() and Path("child").read_text().strip()


def test_stdout_is_kept_and_stderr_is_only_logged(caplog):
    with caplog.at_level(logging.INFO):
        assert run("echo ' one'; echo aside >&2; printf 'two\\n\\n'") == " one\ntwo"
    assert sorted(caplog.messages) == ["err: aside", "out:  one", "out: two"]


def test_arguments_reach_no_shell():
    assert run(["echo", "$HOME; `id` *"]) == "$HOME; `id` *"


def test_text_that_the_locale_lacks_is_passed_as_utf_8():
    with patch("os.fsencode", lambda text: text.encode("ascii") if isinstance(text, str) else bytes(text)):
        assert run(["echo", "é"]) == "é"


def test_a_step_gets_neither_input_nor_a_terminal():
    assert run("cat; test -t 0 || (: < /dev/tty) 2> /dev/null || echo none") == "none"


def test_huge_output_is_cut_and_the_last_error_is_still_quoted(caplog):
    stdout = Output("out")
    with pytest.raises(ShiftbookError, match=r'exited with code 7\. Its last error line was "the cause"'):
        run("yes é | head -c 20000000; yes | head -c 200000 >&2; echo the cause >&2; exit 7", stdout=stdout)
    assert MOST_OUTPUT - 4 <= len(stdout.text.encode()) <= MOST_OUTPUT
    assert "out printed more than 8 KiB" in caplog.text


def test_binary_output_becomes_text_that_a_variable_can_hold():
    assert run(r"printf 'a\000b\377'") == "a\ufffdb\ufffd"
    assert as_variable("\udcff\0" + "é" * 10**6, 9) == "?\ufffdéé"


def test_the_runs_credentials_are_hidden(caplog):
    with caplog.at_level(logging.INFO):
        assert run("echo KEY=s3cret", stdout=Output("out", ["s3cret"])) == "KEY=***"
    assert caplog.messages == ["out: KEY=***"]


def test_a_child_that_keeps_the_pipe_open_is_not_waited_for():
    try:
        assert run("sleep 600 & echo $! > child; echo done") == "done"
        assert is_alive(child())
    finally:
        os.kill(int(child()), 9)


def test_a_timeout_ends_the_whole_group_and_keeps_the_output():
    stdout = Output("out")
    with patch("shiftbook.changes.step_process._AFTER_A_TIMEOUT", 0.2), pytest.raises(TimedOut, match="timeout of"):
        run(STUBBORN_CHILD, timeout=0.01, meanwhile=lambda: eventually(child))
    eventually(lambda: not is_alive(child()))
    with pytest.raises(TimedOut):
        run("echo begun; echo 1 > ready; sleep 600", 0.01, lambda: eventually(Path("ready").exists), stdout)
    assert stdout.text == "begun"


@pytest.mark.parametrize("reason", [Refused, KeyboardInterrupt])
def test_a_stop_ends_the_whole_group(reason):
    def stop():
        if child():
            raise reason

    with pytest.raises(reason):
        run(STUBBORN_CHILD, meanwhile=stop)
    eventually(lambda: not is_alive(child()))


@pytest.mark.parametrize(
    ("text", "mode", "hint"),
    [("#!/bin/sh\r\n", 0o755, "line endings"), ("echo", 0o755, "needs a #! line"), ("", 0o644, "must be executable")],
)
def test_a_program_that_cannot_start_says_why(text, mode, hint):
    Path("program").write_bytes(text.encode())
    Path("program").chmod(mode)
    with pytest.raises(NoGo, match=hint):
        run(["./program"])
