"""What a drill leaves behind: its record, the history, and notifications."""

import json
from pathlib import Path
from xml.etree import ElementTree

from support.bench import PAUSES, ZONE_A
from support.servers import Site


def test_records_in_s3_show_the_trend_and_what_got_worse(registered):
    s3 = registered.client("s3")
    s3.create_bucket(Bucket="drills", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    registered.configure(records="s3://drills/team a")
    first = registered.do("drill", "--zone", ZONE_A)
    registered.switch(endpoints_delay=5)
    second = registered.do("drill", "--zone", ZONE_A)
    assert (first.json["worse"], [line.split()[:2] for line in second.json["worse"]]) == ([], [["endpoints", "took"]])

    key = second.json["report"].removeprefix("s3://drills/").removesuffix(".html")
    stored = {
        kind: s3.get_object(Bucket="drills", Key=f"{key}.{kind}")["Body"].read() for kind in ("html", "json", "xml")
    }
    assert json.loads(stored["json"]) == second.json
    assert b"Worse than last time: endpoints took" in stored["html"]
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
    registered.configure(notify={"urls": urls}, records="s3://no-such-bucket")
    command = registered.start("drill", "--format", "json")
    command.type("y")
    passed = command.finish()
    assert (passed.code, Path(passed.json["report"]).exists()) == (0, True)  # kept locally instead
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
    assert [post["title"].removeprefix("Drill on sandbox ") for post in posts[1:]] == [
        "passed.",
        "failed.",
        "did not finish.",
        "was skipped.",
    ]
    assert all("/flow-run/" in post["message"] for post in posts)
