from pathlib import Path

import pytest

from shiftbook.errors import BadInput
from shiftbook.settings import home, load_settings, load_usable_settings
from shiftbook.text import MAX_TEXT_BYTES
from support.commands import run_here

FILE = Path("shiftbook.toml")


def test_flags_then_variables_then_dotenv_then_the_file(monkeypatch):
    FILE.write_text('cluster = "file"\n[timing]\npoll = "1s"\nlease = "2s"\nretry = "3s"')
    assert load_settings().cluster == "file"
    Path(".env").write_text("OTHER=1\nexport SHIFTBOOK_CLUSTER=dotenv\nSHIFTBOOK_TIMING__LEASE=20s")
    assert load_settings().cluster == "dotenv"
    monkeypatch.setenv("SHIFTBOOK_CLUSTER", "variable")
    monkeypatch.setenv("SHIFTBOOK_TIMING__RETRY", "30s")
    assert load_settings(cluster=None).cluster == "variable"
    loaded = load_settings(cluster="flag")
    assert loaded.cluster == "flag"
    assert loaded.timing.poll == 1
    assert loaded.timing.lease == 20
    assert loaded.timing.retry == 30


def test_dotenv_can_name_the_file_and_the_home(monkeypatch, tmp_path):
    monkeypatch.delenv("SHIFTBOOK_HOME")
    Path("prod.toml").write_text('cluster = "prod"')
    Path(".env").write_text("SHIFTBOOK_CONFIG=prod.toml\nSHIFTBOOK_HOME=state")
    assert load_settings().cluster == "prod"
    assert home() == tmp_path / "state"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(encoding):
    FILE.write_bytes('cluster = "prod"  # Zürich\r\naccount = 123456789012\r\n'.encode(encoding))
    Path(".env").write_bytes("SHIFTBOOK_REGION=eu-central-2\r\n".encode(encoding))
    loaded = load_settings()
    assert (loaded.cluster, loaded.account, loaded.region) == ("prod", "123456789012", "eu-central-2")


def test_lists_as_people_type_them(monkeypatch):
    FILE.write_text('[practice]\nblocked_dates = [2027-11-26, "2027-12-24"]\nallowed_windows = "tue:09:00-tue:15:00"')
    for spelling in ("web, api", '["web", "api"]'):
        monkeypatch.setenv("SHIFTBOOK_LOAD_BALANCERS", spelling)
        assert load_settings().load_balancers == ["web", "api"]
    practice = load_settings().practice
    assert [str(day) for day in practice.blocked_dates] == ["2027-11-26", "2027-12-24"]
    assert practice.allowed_windows == ["Tue:09:00-Tue:15:00"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('clustr = "a"', "Setting clustr, from shiftbook.toml: there is no such setting (did you mean cluster?)"),
        ("[drill]\nduration = 30", "Setting drill.duration, from shiftbook.toml: 30 is not a duration"),
        ('[workloads."a/b"]\nminimun = 2', "workloads.a/b.minimun, from shiftbook.toml: there is no such setting (did"),
        ("[workloads.web]", "should look like namespace/name"),
        (
            '[[alarms]]\nname = "a"\nmetric = "m"',
            "alarms[0], from shiftbook.toml: an alarm to create also needs namespace",
        ),
        ('[[alarms]]\nname = "a"\nrole = "blocking"', "Setting alarms, from shiftbook.toml: ARC needs at least one"),
        ('[practice]\nallowed_windows = ["MON-20:30-21:30"]', "like Mon:09:00-Mon:17:00"),
        ('[practice]\nallowed_windows = ["Mon:22:00-Tue:02:00"]', "on one day"),
        ("[practice]\nblocked_dates = [0]", "blocked_dates[0]"),
        ('[timing]\nshift_expiry = "1h"', "from 1m to 5m"),
        ("version = 2", "Setting version, from shiftbook.toml"),
        ("cluster = prod", "not valid TOML: Invalid value (at line 1, column 11)"),
        ("[hold]\nraise_floors = [\n" + '  "shop/web",\n' * 3000, "not closed, from line 2 on"),
        ('records = """\ncluster = "a"\n', "at line 2, where the file ends"),
        ("a = " + "[" * 5000 + "]" * 5000, "nested more than 100 deep"),
        ("a = " + "{a = " * 150 + "1" + "}" * 150, "nested more than 100 deep"),
        ("a." * 50_000 + "a = 1", "nested more than 100 deep"),
        ("account = " + "1" * 5000, "shiftbook.toml is not valid TOML"),
        ('load_balancers = "' + "[" * 5000 + '"', "load_balancers, from shiftbook.toml: the list is nested too deeply"),
        ("#" * (MAX_TEXT_BYTES + 1), "larger than the limit of 4 MiB"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_file_names_the_key(text, message):
    FILE.write_text(text)
    with pytest.raises(BadInput) as raised:
        load_settings()
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SHIFTBOOK_CLUSTR", "a"),
        ("SHIFTBOOK_DRILL__DURATION", "soon"),
        ("SHIFTBOOK_DRILL__ZON", "a"),
        ("SHIFTBOOK_ALARMS", "a"),
        pytest.param("SHIFTBOOK_ALARMS", "[" * 5000, id="nested"),
    ],
)
def test_a_bad_variable_is_named_with_where_it_was_set(monkeypatch, name, value):
    FILE.write_text('[drill]\nduration = "5m"')
    Path(".env").write_text(f"{name}={value}")
    with pytest.raises(BadInput, match=rf"from {name} in \.env"):
        load_settings()
    Path(".env").unlink()
    monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=f"from the variable {name}"):
        load_settings()


def test_a_named_file_must_exist(monkeypatch):
    monkeypatch.setenv("SHIFTBOOK_CONFIG", "gone.toml")
    with pytest.raises(BadInput, match=r"Cannot read gone\.toml"):
        load_settings()


def test_another_encoding_is_named():
    FILE.write_bytes('cluster = "a"\n# Zürich'.encode("cp1252"))
    with pytest.raises(BadInput, match="line 2: this is not UTF-8"):
        load_settings()


GOOD = 'cluster = "prod"\n[hold]\nraise_floors = ["shop/web"]\n'


@pytest.mark.parametrize(
    "wrong",
    [
        '[drill]\nduration = "soon"',
        "[dril]\nx = 1",
        '[[alarms]]\nrole = "outcome"',
        '[[alarms]]\nname = "a"\nrole = "blocking"',
        '[timing]\nshift_expiry = "9m"',
        '[workloads."No Such"]\nminimum = 1',
        'move_to_reserved = "shop/web, nonsense"',
    ],
)
def test_an_incident_does_without_a_setting_that_is_wrong(wrong, monkeypatch):
    FILE.write_text(GOOD + wrong)
    with pytest.raises(BadInput):
        load_settings()
    monkeypatch.setenv("SHIFTBOOK_PROBES", "not JSON")
    Path(".env").write_text("SHIFTBOOK_RECORDS\nSHIFTBOOK_REGION=eu-west-1")
    loaded, problems = load_usable_settings()
    assert loaded.cluster == "prod"
    assert loaded.region == "eu-west-1"
    assert loaded.hold.raise_floors == ["shop/web"]
    assert len(problems) >= 3


@pytest.mark.parametrize(
    "broken", ["[drill]\nduration = 10m", "[drill\nhold = true", 'move_to_reserved = ["shop/web",']
)
@pytest.mark.parametrize(
    ("typed", "added"),
    [
        ("incident start --zone us-west-2a --yes", "--cluster prod --region REGION"),
        ("status --region=eu-west-1", "--cluster prod"),
        ("recover --cluster other", "--region REGION"),
    ],
)
def test_in_an_outage_broken_toml_gives_the_command_that_needs_no_file(capfd, broken, typed, added):
    FILE.write_text(GOOD + broken)
    ran = run_here(capfd, *typed.split(), "--config", FILE)
    assert ran.code == 2
    assert ran.err.splitlines()[-1].strip() == f"shiftbook {typed} {added} --config /dev/null"


@pytest.mark.parametrize("wrong", ["account = 12", "account = 0123", 'region = "Oregon"', "cluster_arn = arn"])
def test_but_not_without_one_that_says_which_cluster(wrong):
    FILE.write_text(f"{wrong}\n{GOOD}")
    with pytest.raises(BadInput):
        load_usable_settings()
