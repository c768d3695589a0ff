import json
import os
import subprocess
import sys

import boto3
import pytest
from moto.server import ThreadedMotoServer

from support.bench import ID_A, ROOT, ZONE_A, ZONE_B
from support.holds import end, start
from support.servers import Site

RDS, WEBHOOK = ([sys.executable, str(ROOT / "examples/steps" / name)] for name in ("rds_failover.py", "webhook.py"))
TOLD = {
    "CLUSTER": "prod",
    "ZONE": ZONE_A,
    "ZONE_ID": ID_A,
    "DURING": "drill",
    "RUN": "1",
    "REASON": "",
    "REHEARSAL": "true",
}


def by_hand(command, output="", **variables):
    told = {f"SHIFTBOOK_STEP_{name}": value for name, value in (TOLD | {"OUTPUT": output}).items()}
    return subprocess.run(command, env=os.environ | told | variables, capture_output=True, text=True, check=False)


@pytest.fixture
def writer(bench, monkeypatch):
    """An Aurora cluster whose writer and first reader are in the same zone. The sandbox has no RDS that fails over."""
    (moto := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    bench.callback(moto.stop)
    monkeypatch.setenv("AWS_ENDPOINT_URL_RDS", "http://{}:{}".format(*moto.get_host_and_port()))
    rds = boto3.client("rds")
    rds.create_db_cluster(
        DBClusterIdentifier="orders",
        Engine="aurora-postgresql",
        MasterUsername="a",
        MasterUserPassword="dummy-password",
    )
    bench.callback(rds.delete_db_cluster, DBClusterIdentifier="orders", SkipFinalSnapshot=True)
    for tier, zone in enumerate([ZONE_A, ZONE_A, ZONE_B]):
        name, kind = f"orders-{tier}", {"Engine": "aurora-postgresql", "DBInstanceClass": "db.r6g.large"}
        rds.create_db_instance(
            DBInstanceIdentifier=name, DBClusterIdentifier="orders", AvailabilityZone=zone, PromotionTier=tier, **kind
        )
        bench.callback(rds.delete_db_instance, DBInstanceIdentifier=name, SkipFinalSnapshot=True)

    def current():
        members = rds.describe_db_clusters(DBClusterIdentifier="orders")["DBClusters"][0]["DBClusterMembers"]
        return next(member["DBInstanceIdentifier"] for member in members if member["IsClusterWriter"])

    return current


def test_an_incident_with_both_examples(registered, writer, monkeypatch):
    site = registered.enter_context(Site())
    monkeypatch.setenv("WEBHOOK_URL", f"http://{site.address}/hook")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")  # a step gets the Region of the settings
    leave, go_back = [*RDS, "leave", "orders"], [*RDS, "return", "orders"]
    database = {"name": "database", "during": ["incident"], "run": leave, "undo": go_back}
    page = {"name": "page", "during": ["incident"], "run": [*WEBHOOK, "open"], "undo": [*WEBHOOK, "close"]}
    registered.configure(steps=[database, page], region="us-west-2")
    ran = start(registered)
    assert ran.code == 0, ran.text
    assert writer() == "orders-2"

    region = {"AWS_DEFAULT_REGION": "us-west-2"}
    again = by_hand(leave, "orders-0", **region)
    assert (again.returncode, again.stdout) == (0, "orders-0\n")
    assert by_hand(go_back, by_hand(leave, **region).stdout.strip(), **region).returncode == 0
    in_doubt = by_hand(go_back, "", **region)
    assert (in_doubt.returncode, in_doubt.stderr[:16]) == (1, "No former writer")
    assert "not an instance of orders" in by_hand(go_back, "theirs", **region).stderr
    assert writer() == "orders-2"

    assert end(registered).code == 0
    assert by_hand(go_back, "orders-0", **region).returncode == 0
    assert by_hand(go_back, "", **region).returncode == 0
    assert writer() == "orders-0"
    posted = [(post["action"], post["key"], post["reason"]) for post in map(json.loads, site.posts)]
    assert posted == [(action, f"sandbox/{ID_A}/real", "packet loss") for action in ("open", "close")]


@pytest.mark.parametrize("status", [302, 503])
def test_the_webhook_fails_unless_it_is_accepted_and_hides_its_address(status):
    with Site() as site:
        site.refusals, site.redirects = int(status == 503), {"/secret": "/login"}
        ran = by_hand([*WEBHOOK, "open"], WEBHOOK_URL=f"http://{site.address}/secret")
    assert (ran.returncode, ran.stdout, ran.stderr) == (1, "", f"The webhook answered with status {status}.\n")
