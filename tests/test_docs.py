import re
import shlex
from pathlib import Path

import pytest

from shiftbook.audit.reference import rules_reference
from shiftbook.cli import build_app
from shiftbook.cli.reference import commands_reference
from shiftbook.doctor.assumptions import assumptions_table
from shiftbook.settings import load_settings
from shiftbook.settings.reference import settings_table
from support.bench import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_reference_is_current():
    assert settings_table() in (ROOT / "docs/settings.md").read_text()


def test_the_rules_reference_is_current():
    assert (ROOT / "docs/rules.md").read_text() == rules_reference()


def test_the_assumptions_are_current():
    assert assumptions_table() in (ROOT / "docs/doctor.md").read_text()


def test_the_commands_reference_is_current():
    assert (ROOT / "docs/commands.md").read_text() == commands_reference()


@pytest.mark.parametrize("page", [page for page in PAGES if "```toml" in page.read_text()], ids=lambda page: page.name)
def test_every_sample_of_settings_loads(page):
    for sample in re.findall(r"```toml\n(.*?)```", page.read_text(), re.S):
        Path("shiftbook.toml").write_text(sample)
        for cluster in load_settings().fleet:
            assert load_settings(cluster=cluster).name == cluster


@pytest.mark.smoke("doctor", "init", "audit", "drill", "history")
def test_the_first_drill_can_be_followed(bench):
    text = (ROOT / "docs/first-drill.md").read_text().replace("prod --region eu-west-1", "sandbox").replace("10m", "1s")
    lines = re.findall(r"^shiftbook (?!demo)(.*)", text, re.M)
    assert lines[0].startswith("doctor")
    for line in lines:
        words = shlex.split(line, comments=True)
        flags = ["--yes"] if words[0] in ("onboard", "drill", "rebalance") else []
        ran = bench.run(*words, *flags)
        assert ran.code == (words[0] == "audit"), ran.text
    assert bench.shifts("CANCELED")


def test_the_sample_settings_load():
    Path("shiftbook.toml").write_text(re.search(r"```toml\n(.*?)```", (ROOT / "docs/settings.md").read_text(), re.S)[1])
    assert load_settings().workloads["data/zk"].minimum == 2


def test_the_commands_shown_are_accepted():
    lines = [line for page in PAGES for line in re.findall(r"^(?:uv run )?shiftbook (.*)", page.read_text(), re.M)]
    assert len(lines) > 5
    for line in lines:
        build_app().parse_args(shlex.split(line.partition(" > ")[0], comments=True), exit_on_error=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
