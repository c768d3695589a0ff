import json
import os
import tomllib
from pathlib import Path

import pytest

from shiftbook.sandbox import CLUSTER_ARN
from support.bench import ID_A
from support.waiting import eventually


def test_init_then_drill_needs_no_other_settings(registered, monkeypatch):
    monkeypatch.delenv("SHIFTBOOK_CONFIG")
    assert registered.run("init").code == 0
    written = Path("shiftbook.toml").read_text()
    settings = tomllib.loads(written)
    assert settings["cluster_arn"] == CLUSTER_ARN
    assert settings["zones"]["us-west-2a"] == ID_A
    assert [arn.split("/")[-2] for arn in settings["cluster_resources"]] == ["k8s-shop-flexible"]
    assert registered.writes() == []

    assert registered.run("init").code == 2
    assert Path("shiftbook.toml").read_text() == written
    monkeypatch.setenv("SHIFTBOOK_TIMING__SHIFT_SPACING", "1s")
    monkeypatch.setenv("SHIFTBOOK_TIMING__POLL", "0.2s")
    assert registered.do("drill", "--duration", "1s").code == 0


def test_status_tells_when_eks_lags_arc(registered):
    shift = registered.shift(ID_A)
    eventually(lambda: len(registered.cordoned()) >= 3)
    registered.switch(uncordon_delay=600)
    registered.arc.cancel_zonal_shift(zonalShiftId=shift)
    assert "not yet restored" in registered.run("status").out
    assert "has not yet restored us-west-2a" in registered.do("drill").problems


def test_status_says_what_it_could_not_read(registered):
    registered.fault("arc-zonal-shift:GetManagedResource", "denied", times=9)
    ran = registered.run("status", "--format", "json")
    assert ran.code == 3
    assert ran.json["shifts"] is None
    assert len(ran.json["zones"]) == 3
    assert "not authorized" in ran.json["unknown"][0]


@pytest.mark.parametrize(
    ("settings", "code", "message"),
    [
        ({"account": "210987654321"}, 3, "credentials are for account 123456789012"),
        ({"cluster": "prod"}, 2, "no EKS cluster 'prod' in us-west-2"),
        ({"cluster_arn": CLUSTER_ARN + "-2"}, 3, "the settings are for"),
        ({"load_balancers": ["nope"]}, 2, "no load balancer 'nope'"),
        ({"kubernetes": {"context": "nope"}}, 2, "Cannot load the kubeconfig context 'nope'"),
    ],
)
def test_the_wrong_target_is_refused(bench, settings, code, message):
    bench.configure(**settings)
    ran = bench.do("onboard")
    assert ran.code == code
    assert bench.writes() == []
    assert message in ran.problems


def test_credentials_that_the_cluster_does_not_know_are_refused(bench, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    assert "does not accept these credentials" in bench.do("onboard").problems


def test_a_context_must_be_this_cluster_or_be_declared_so(bench, monkeypatch):
    bench.configure(kubernetes={"context": "sandbox"})
    assert bench.run("status").code == 0

    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    cluster = config["clusters"][0]["cluster"]
    cluster |= {"server": cluster["server"].replace("127.0.0.1", "localhost"), "tls-server-name": "127.0.0.1"}
    Path("tunnel").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", "tunnel")
    refused = bench.run("status")
    assert refused.code == 3
    assert "is_this_cluster" in refused.err
    bench.configure(kubernetes={"context": "sandbox", "is_this_cluster": True})
    assert bench.run("status").code == 0
