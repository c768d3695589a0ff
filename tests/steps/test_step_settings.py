import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec.structs import replace
from pydantic import ValidationError

from shiftbook.changes.journal import Entry, Journal
from shiftbook.doctor import steps as doctor
from shiftbook.doctor.check import CheckedMachine
from shiftbook.errors import BadInput
from shiftbook.model.aws import Zone
from shiftbook.render.terminal import as_text
from shiftbook.runtime.plan import Plan
from shiftbook.runtime.plan_report import describe_plan
from shiftbook.runtime.team_steps import plan_team_steps
from shiftbook.settings import Settings, load_settings, load_usable_settings, resolve_settings
from shiftbook.settings.sources import is_about_steps

FILE = Path("shiftbook.toml")
PAGE = '[[steps]]\nname = "page"\nduring = ["incident", "drill", "watch"]\nrun = ["./page", " secret "]\n'
AS_DATA = [{"name": "theirs", "during": ["drill"], "run": ["true"]}]
A, B = Zone("us-west-2a", "usw2-az2"), Zone("us-west-2b", "usw2-az1")


def loaded(text):
    FILE.write_text(f'cluster = "prod"\n{text}')
    return load_settings()


def test_a_step_belongs_to_its_file_and_a_clusters_own_list_replaces_the_shared_one(monkeypatch):
    Path("ops").mkdir()
    own = PAGE.replace("[[steps]]", "[[clusters.b.steps]]").replace('"page"', '"own"')
    Path("ops/fleet.toml").write_text(f"{PAGE}[clusters.a]\n[clusters.b]\n{own}")
    monkeypatch.setenv("SHIFTBOOK_CONFIG", "ops/fleet.toml")
    (shared,), (its_own,) = (resolve_settings({"cluster": name}).steps for name in "ab")
    assert (shared.name, its_own.name) == ("page", "own")
    assert shared.file == its_own.file == Path.cwd() / "ops/fleet.toml"
    assert (shared.run, shared.undo, shared.timeout) == (["./page", " secret "], None, 60)


def test_a_name_may_have_any_letter():
    name = "status\N{NO-BREAK SPACE}page \N{WOMAN}\N{ZERO WIDTH JOINER}\N{PERSONAL COMPUTER}"
    assert loaded(PAGE.replace('"page"', f'"{name}"')).step_named(name)


WRONG = {
    'undo = "./page close"': r"steps\[1\].undo, .*there is no shell",
    "undo = []": "must start with a program",
    'undo = ["a\\u0000"]': "NUL",
    'undo = ["sleep", 5]': r"steps\[1\].undo\[1\]",
    'udno = ["./page"]': "did you mean undo",
    'region = "eu-west-1"': "no such setting",
    'timeout = "soon"': "not a duration",
}


@pytest.mark.parametrize("line", WRONG)
def test_a_wrong_step_is_refused_and_an_incident_leaves_out_all_of_it(line):
    with pytest.raises(BadInput, match=WRONG[line]):
        loaded(PAGE + PAGE.replace('"page"', '"other"') + line)
    settings, problems = load_usable_settings()
    assert [step.name for step in settings.steps] == ["page"]
    assert [is_about_steps(problem) for problem in problems] == [True]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (PAGE * 2, "two have the name 'page'"),
        (PAGE.replace("[[steps]]", "[steps]"), "list"),
        (PAGE.replace("[[steps]]", "[[step]]"), "did you mean steps"),
        (PAGE.replace('"page"', '"a\\nb"'), "one line"),
        (PAGE.replace('"watch"', '"outage"'), "'incident', 'drill' or 'watch'"),
        ("[[steps]]\n" * 60, "required"),
    ],
    ids=["twice", "table", "misspelt", "name", "during", "many"],
)
def test_no_wrong_list_of_steps_stops_an_incident(text, why):
    with pytest.raises(BadInput, match=why):
        loaded(text)
    settings, problems = load_usable_settings()
    assert (settings.cluster, settings.steps) == ("prod", [])
    assert problems
    assert all(map(is_about_steps, problems))


@pytest.mark.parametrize("source", ["variable", "dotenv", "argument"])
def test_only_the_file_can_have_steps(source, monkeypatch):
    loaded(PAGE)
    given = {"steps": AS_DATA} if source == "argument" else {}
    if source == "variable":
        monkeypatch.setenv("SHIFTBOOK_STEPS", json.dumps(AS_DATA))
    if source == "dotenv":
        Path(".env").write_text(f"SHIFTBOOK_STEPS='{json.dumps(AS_DATA)}'")
    with pytest.raises(BadInput, match="only the settings file"):
        resolve_settings(given)
    settings, problems = load_usable_settings(**given)
    assert [step.name for step in settings.steps] == ["page"]
    assert [is_about_steps(problem) for problem in problems] == [False]  # no step was left out


def test_settings_that_are_built_from_a_flows_parameters_cannot_have_steps():
    with pytest.raises(ValidationError, match="only the settings file"):
        Settings.model_validate({"steps": AS_DATA})
    assert Settings(steps=loaded(PAGE).steps).steps[0].file == FILE.absolute()


def test_a_step_that_runs_shiftbook_does_not_assume_its_own_role_again(monkeypatch):
    role = "arn:aws:iam::123456789012:role/on-call"
    monkeypatch.setenv("SHIFTBOOK_STEP_ZONE", A.name)
    assert loaded(f'role_arn = "{role}"').role_arn == role
    monkeypatch.setenv("SHIFTBOOK_STEP_ROLE_ARN", role)
    assert load_settings().role_arn is None
    assert loaded(f'role_arn = "{role}-2"').role_arn == f"{role}-2"


def test_the_plan_says_that_a_step_cannot_be_undone_and_hides_its_arguments():
    steps = plan_team_steps(loaded(PAGE), "drill", A, "1")
    shown = as_text(describe_plan(Plan(key="drill", title="Drill", steps=steps)))
    assert f'Cannot be undone: Run the step "page" for {A}' in shown
    assert "./page" in shown
    assert "secret" not in shown


@pytest.mark.parametrize(
    ("earlier", "is_due"),
    [
        ([("incident", A, "made")], False),
        ([("watch", A, "made")], False),
        ([("incident", A, "begun")], True),
        ([("incident", A, "undone")], True),
        ([("drill", A, "made")], True),
        ([("incident", B, "made")], True),
        ([("incident", A, "made"), ("incident", B, "made")], True),
    ],
)
def test_an_incident_runs_a_step_once_for_its_zone(earlier, is_due):
    settings = loaded(PAGE)
    entries = [Entry(plan_team_steps(settings, *how, "0")[0].changes[0], state) for *how, state in earlier]
    journal = Journal(run="0", flow="incident", cluster="", owner="", started=datetime.now(UTC))
    (step,) = plan_team_steps(settings, "incident", A, "1", [replace(journal, entries=entries)])
    assert bool(step.changes) == is_due


@pytest.mark.parametrize(
    ("program", "detail"),
    [
        ("./page", ""),
        ("sh", ""),
        ("page", "not on PATH. For the file beside the settings, write ./page."),
        ("./gone", "gone does not exist."),
        ("./shiftbook.toml", "is not an executable file."),
    ],
)
def test_the_doctor_looks_for_each_program_and_runs_none(program, detail):
    Path("page").write_text("#!/bin/sh\ntouch ran")
    Path("page").chmod(0o755)
    here = CheckedMachine(None, loaded(f'{PAGE}undo = ["{program}"]'), ["incident"], False)
    (line,) = (line for check in doctor.checks(here) for line in check.examine(here))
    assert line.result == ("fail" if detail else "pass")
    assert detail in line.detail
    assert not Path("ran").exists()
