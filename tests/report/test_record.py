import json
import os
import re
import shutil
import subprocess
from html import escape
from pathlib import Path

import msgspec
import pytest

from shiftbook.report.html import to_html
from shiftbook.report.record import describe_record, what_got_worse
from shiftbook.report.result import Result
from support.bench import ROOT, includes
from support.commands import run_here

STORED = (ROOT / "tests/data/record-v1.json").read_text()  # never edited once released
LOOK = """
const sizes = [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
  overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  first: page.querySelector("h2").innerText,
  lines: [...page.querySelectorAll("path.zone")].filter(line => line.getBoundingClientRect().width > 200).length,
  label: page.querySelector("svg text").getBoundingClientRect().height >= 9,
  injected: page.querySelectorAll("img, script").length,
}));
document.body.textContent = JSON.stringify(sizes);
"""


def record():
    return msgspec.json.decode(STORED, type=Result)


def test_a_version_1_record_opens_whole():
    assert includes(msgspec.json.decode(msgspec.json.encode(record())), json.loads(STORED))


def test_what_got_worse():
    before, now = record().drill, record().drill
    assert list(what_got_worse(before, now)) == []
    checks = {check.name: check for check in now.checks}
    checks["cordon"].seconds += 1.9  # noise
    checks["return"].seconds, checks["launches"].result = 60, "fail"
    now.workloads[-1].state, now.probes[0].availability = "short", 0.9
    assert [line.split()[0] for line in what_got_worse(before, now)] == [
        "launches",
        "return",
        now.workloads[-1].label,
        "Probe",
    ]


def test_history_names_a_record_that_it_cannot_read_and_shows_the_rest(capfd, monkeypatch):
    monkeypatch.setenv("SHIFTBOOK_RECORDS", "kept")
    Path("kept/sandbox").mkdir(parents=True)
    for name, text in {"1.json": STORED, "2.json": '{"schema": 2}', "3.json": "{"}.items():
        Path("kept/sandbox", name).write_text(text)
    ran = run_here(capfd, "history", "--format", "json")
    assert (ran.code, len(ran.json["drills"]), len(ran.json["unreadable"])) == (3, 1, 2)
    assert "newer Shiftbook" in ran.json["unreadable"][1]
    assert run_here(capfd, "history", "--zone", "us-west-2b", "--format", "json").json["drills"] == []


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no Chromium")
@pytest.mark.sandbox
def test_the_report_in_a_browser_wide_and_narrow(tmp_path):
    result = record()
    result.drill.workloads[0].name = "<img src=x>" + "a-very-long-name-" * 4
    result.drill.chart.ready["<script>"] = result.drill.chart.ready.pop("us-west-2c")
    page = escape(to_html("Shiftbook drill", describe_record(result)))
    frames = "".join(f'<iframe width="{width}" srcdoc="{page}"></iframe>' for width in (1280, 360))
    Path("look.html").write_text(f'<meta charset="utf-8">{frames}<script>onload = () => {{{LOOK}}}</script>')
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
    flags = [
        "--headless",
        "--disable-gpu",
        f"--user-data-dir={tmp_path}/profile",
        *quiet,
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    shown = subprocess.run(
        ["chromium", *flags, "--dump-dom", tmp_path / "look.html"], capture_output=True, text=True, timeout=120
    )
    expected = {"overflows": False, "first": "Lifecycle on sandbox passed.", "lines": 3, "label": True, "injected": 0}
    assert json.loads(re.search(r"<body>(.*)</body>", shown.stdout)[1]) == [expected] * 2
