"""What a drill leaves behind: its record, the history, and notifications."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

from support.bench import PAUSES, ZONE_A, ZONE_B
from support.clusters import spread
from support.drills import deploy, start_drill
from support.servers import Site


def test_records_in_s3_show_the_trend_and_what_got_worse(registered):
    s3 = registered.client("s3")
    s3.create_bucket(Bucket="drills", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    registered.configure(records="s3://drills/team a")
    first = registered.do("drill", "--zone", ZONE_A)
    registered.switch(endpoints_delay=1.5 * first.check("endpoints")["seconds"] + 3)
    second = registered.do("drill", "--zone", ZONE_A)
    worse = dict(line.split()[:2] for line in second.json["worse"])  # on a busy machine, other steps may be slower too
    assert first.json["worse"] == []
    assert "endpoints" in worse
    assert set(worse.values()) == {"took"}

    key = second.json["report"].removeprefix("s3://drills/").removesuffix(".html")
    stored = {
        kind: s3.get_object(Bucket="drills", Key=f"{key}.{kind}")["Body"].read() for kind in ("html", "json", "xml")
    }
    assert json.loads(stored["json"]) == second.json
    assert f"Worse than last time: {second.json['worse'][0]}".encode() in stored["html"]
    cases = ElementTree.fromstring(stored["xml"]).findall("*/testcase")
    assert [case.get("name") for case in cases] == [
        "drill",
        *(check["name"] for check in second.json["drill"]["checks"]),
    ]

    history = registered.run("history", "--format", "json")
    assert [drill["run"] for drill in history.json["drills"]] == [first.json["run"], second.json["run"]]
    assert "sandbox, us-west-2a (usw2-az2)" in registered.run("history").out


@PAUSES
def test_notifications_link_to_the_run_and_a_failed_one_is_harmless(registered, prefect):
    site = registered.enter_context(Site())
    urls = [f"json://{site.address}/hunter2", "json://user:hunter2@127.0.0.1:9/", "nonsense://hunter2"]
    registered.configure(notify={"urls": urls})
    command = registered.start("drill", "--format", "json")
    command.type("y weekly")
    passed = command.finish()
    assert passed.code == 0
    assert Path(passed.json["report"]).exists()
    assert "notify.urls[1] was not delivered" in passed.err
    logs = registered.prefect.post("/logs/filter", json={"logs": {"flow_run_id": {"any_": [passed.json["run"]]}}}).text
    assert "not delivered" in logs
    assert "hunter2" not in passed.text + logs

    registered.configure(notify={"urls": urls[:1]}, objectives={"endpoints": "1ms"})
    registered.do("drill")
    registered.configure(notify={"urls": urls[:1]}, workloads={"shop/flexible": {"scale_to": 7}})
    registered.fault("arc-zonal-shift:StartZonalShift", "denied")
    registered.do("drill")
    registered.shift()
    registered.do("drill")

    posts = list(map(json.loads, site.posts))
    assert posts[0]["title"].startswith("Approval needed: Shift sandbox")
    endings = [re.match("Drill on sandbox ([a-z ]*)", post["title"])[1] for post in posts[1:]]
    assert endings == ["passed with gaps", "failed", "did not finish", "was skipped"]
    assert registered.flow_run(passed.json["run"])["state_name"] == "PassedWithGaps"
    assert posts[1]["type"] == "warning"
    assert "no pod outside us-west-2a: shop/ledger" in posts[1]["title"]
    for said in (
        "away from us-west-2a",
        "Started by arn:",
        "Reason: weekly",
        "DOWN shop/ledger",
        "Next: ",
        "Not tested: ",
    ):
        assert said in posts[1]["message"]
    assert all("/flow-run/" in post["message"] for post in posts)


def test_gaps_can_fail_a_drill_and_its_report_is_of_the_cluster_as_it_was_left(registered):
    registered.configure(drill={"fail_on_gaps": True}, workloads={})
    command = start_drill(registered)
    deploy(registered, "late", 4, **spread("late", whenUnsatisfiable="ScheduleAnyway"))
    deploy(registered, "alone", 2, nodeSelector={"topology.kubernetes.io/zone": ZONE_B})
    ran = command.time_is_up()
    assert ran.code == 1
    assert ran.json["verdict"] == "failed"
    assert ran.problems == "It had gaps, and drill.fail_on_gaps is set."
    assert ran.json["drill"]["looked_again"] is True
    assert ran.json["drill"]["uneven"] == ["shop/late (0/2/2)"]
    page = Path(ran.json["report"]).read_text()
    assert ">shiftbook rebalance<" in page
    assert "as it was after the drill" in page
