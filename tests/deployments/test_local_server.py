"""The local Prefect server lets in only whoever can read its password file."""

import os
import stat
from pathlib import Path

import httpx
import pytest

from shiftbook.errors import Refused
from shiftbook.orchestration.password import create_password, password_file, read_password
from shiftbook.settings import home
from support.commands import Command, processes_under, run_here


@pytest.mark.smoke("ui")
def test_the_server_needs_the_password_and_ui_says_where_it_is(prefect, tmp_path):
    def status(auth):
        return httpx.post(f"{prefect}/flow_runs/filter", json={"limit": 1}, auth=auth, timeout=60).status_code

    assert [status(auth) for auth in (None, ("shiftbook", ""))] == [401, 401]
    password = read_password(home())
    assert status(tuple(password.split(":"))) != 401

    ui = Command(tmp_path, "ui")
    try:
        said = ui.said("Press Ctrl-C") + ui.printed("/runs")
    finally:
        ui.kill()
    assert f"cat {password_file(home())}" in said
    folder = (home() / "prefect").resolve()
    command_lines = [(process / "cmdline").read_text() for process in processes_under(folder)]
    assert command_lines
    secret = password.partition(":")[2]
    assert [text for text in (said, (folder / "server.log").read_text(), *command_lines) if secret in text] == []


def test_doctor_logs_in_to_the_local_server(prefect, capfd):
    Path("shiftbook.toml").write_text('cluster = "prod"\n[timing]\nretry = "1ms"')
    lines = run_here(capfd, "doctor", "--format", "json").json["lines"]
    assert [line["result"] for line in lines if line["check"] == "Prefect"] == ["pass"]


def test_each_password_is_new_and_private_even_if_the_old_file_was_not(tmp_path):
    (path := password_file(tmp_path)).parent.mkdir()
    first = create_password(tmp_path)
    path.chmod(0o644)
    umask = os.umask(0)
    try:
        second = create_password(tmp_path)
    finally:
        os.umask(umask)
    assert first != second == read_password(tmp_path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_missing_password_file_is_refused_with_what_to_do(tmp_path):
    with pytest.raises(Refused, match="Stop the commands that use the server"):
        read_password(tmp_path)
