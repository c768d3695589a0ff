"""Guards and queries, against a real Prometheus."""

import base64
import json
from pathlib import Path

import pytest

from shiftbook.clients.connection import Clients
from shiftbook.settings import Settings
from shiftbook.settings.schema import Query
from support.bench import ID_B, ZONE_A, ZONE_B, ZONE_C
from support.drills import start_drill
from support.outages import states
from support.prometheus import running_prometheus
from support.servers import Site

pytestmark = pytest.mark.xdist_group("prometheus")
GUARD = {"name": "checkout <errors>", "query": "errors", "max": 0.01}
SECRET = "hunter2-hunter2"


@pytest.fixture(scope="module")
def metrics(tmp_path_factory):
    with running_prometheus(tmp_path_factory.mktemp("prometheus")) as found:
        yield found


def read(query, limits=None, **prometheus):
    client = Clients(Settings(cluster="shop", region="us-west-2", prometheus=prometheus)).prometheus
    return client.read_guard(Query(name="g", query=query, **limits or {"max": 1}))


def guarded(bench, metrics, **more):
    bench.configure(prometheus={"url": metrics.url, "token": SECRET}, guards=[GUARD], **more)


def test_what_a_guard_makes_of_each_answer(metrics):
    metrics.set('x{pod="a"} 0.5', 'x{pod="b"} 2', 'y{pod="a"} 0.5', 'y{pod="b"} NaN', 'z{pod="a"} 2', 'z{pod="b"} NaN')
    expected = {
        'x{pod="a"}': "pass",
        "x": "breached",
        "y": "unknown",
        "z": "breached",
        "absent_metric": "unknown",
        "0 / 0": "unknown",
        "1 / 0": "breached",
        "1": "pass",
        "x[1m]": "unknown",
        '"text"': "unknown",
        "sum(": "unknown",
        'x{pod=~"a|&+ é"}': "pass",
    }
    assert {query: read(query, url=metrics.url).state for query in expected} == expected
    assert "pod=b" in read("x", url=metrics.url).detail
    assert read("x", {"min": 1}, url=metrics.url).value == 0.5
    assert "parse error" in read("sum(", url=metrics.url).detail


@pytest.mark.parametrize(
    ("login", "header"),
    [
        ({"token": SECRET}, f"Bearer {SECRET}"),
        ({"username": "me", "password": SECRET}, f"Basic {base64.b64encode(f'me:{SECRET}'.encode()).decode()}"),
        ({"sigv4": True}, "/us-west-2/aps/aws4_request"),
    ],
)
def test_logins_are_sent_and_never_shown(login, header):
    with Site() as site:
        site.status, site.body = 401, f"bad credentials: {SECRET}".encode()
        found = read("up", url=f"http://{site.address}/{SECRET}", tenant="team-1", **login)
    assert header in site.headers[0]["Authorization"]
    assert site.headers[0]["X-Scope-OrgID"] == "team-1"
    assert found.state == "unknown"
    assert "401" in found.detail
    assert SECRET not in found.detail


NOTE = 'PromQL info: metric might not be a counter, name does not end in _total/_sum/_count/_bucket: "requests"'
BAD_QUANTILE = "PromQL warning: quantile value should be between 0 and 1, got 95"


@pytest.mark.parametrize(
    ("warnings", "state", "said"),
    [
        ([NOTE], "breached", "is 2"),
        ([NOTE, BAD_QUANTILE], "unknown", BAD_QUANTILE),
        ([NOTE, f"receive series from {SECRET}:10901: context deadline exceeded"], "unknown", "may be partial"),
    ],
)
def test_a_note_among_the_warnings_does_not_spoil_an_answer(warnings, state, said):
    """Thanos, and Prometheus 2.48 to 2.53, have no `infos`."""
    answer = {"status": "success", "data": {"resultType": "scalar", "result": [0, "2"]}, "warnings": warnings}
    with Site() as site:
        site.body = json.dumps(answer).encode()
        found = read("rate(requests[1m])", url=f"http://{site.address}")
    assert found.state == state
    assert said in found.detail
    assert SECRET not in found.detail


@pytest.mark.parametrize(("lines", "why"), [(["errors 0.5"], "must be at most 0.01"), ([], "has no data")])
def test_a_guard_that_does_not_pass_is_a_no_go_and_doctor_says_so(registered, metrics, lines, why):
    metrics.set(*lines)
    guarded(registered, metrics)
    ran = registered.do("drill", "--zone", ZONE_A)
    assert ran.json["outcome"] == "skipped"
    assert why in ran.problems
    assert registered.calls("StartZonalShift") == []
    assert why in registered.run("doctor", "--format", "json").out


@pytest.mark.parametrize(("lines", "why"), [(["errors 0.5"], "is 0.5"), (["errors NaN"], "is NaN")])
def test_a_guard_ends_a_drill(registered, metrics, lines, why):
    metrics.set("errors 0.001")
    guarded(registered, metrics, drill={"grace": "2s", "baseline": "1s"})
    command = start_drill(registered)
    metrics.set(*lines)
    ran = command.finish()
    assert ran.code != 0, ran.text
    assert why in ran.problems, ran.text
    assert registered.shifts() == [], ran.text


def test_the_report_draws_each_guard_and_has_no_secret(registered, metrics):
    metrics.set("errors 0.002")
    guarded(registered, metrics, drill={"baseline": "1s", "duration": "2s"})
    ran = registered.do("drill", "--zone", ZONE_A)
    assert ran.code == 0, ran.text
    page = Path(ran.json["report"]).read_text()
    figures = [figure.partition("</figure>")[0] for figure in page.split("<figure")[1:]]
    assert any("checkout &lt;errors&gt;" in figure and "0.002" in figure for figure in figures)
    kept = [path.read_text() for path in (registered.folder / "records").rglob("*.*")]
    assert not any(SECRET in text or metrics.url in text for text in (ran.text, json.dumps(ran.json), *kept))


def test_a_query_names_a_zone_by_any_label(bench, metrics):
    metrics.set(f'errors{{az="{ID_B}"}} 0.3', f'errors{{zone="{ZONE_A}"}} 0.001', f'other{{zone="{ZONE_C}"}} 1')
    queries = [GUARD | {"name": "errors"}, GUARD | {"name": "total", "query": "sum(errors)"}]
    bench.configure(prometheus={"url": metrics.url}, evidence={"queries": queries, "sources": []})
    status = bench.run("status", "--format", "json").json
    assert status["suspect"] == ZONE_B
    assert states(status, "query errors") == ["healthy", "unhealthy", "unknown"]
    assert states(status, "query total") == ["unknown"] * 3
