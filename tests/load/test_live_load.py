"""The load of a live cluster."""

from shiftbook.clients.collect import take_snapshot
from shiftbook.clients.connection import Clients
from shiftbook.load.reading import add_cluster_peak
from shiftbook.settings import load_settings
from support.roles import become, refused
from support.servers import Site
from support.waiting import eventually


def test_a_snapshot_has_the_usage_from_the_metrics_api(bench):
    bench.demand("strict", "480m")
    eventually(lambda: bench.usage("strict") == [80] * 6)
    become(bench, "audit")
    (usage,) = bench.run("snapshot").json["shiftbook"]["usage"]
    assert (usage["workload"], usage["source"]) == (["Deployment", "shop", "strict"], "metrics-api")
    assert (sum(usage["cpu"].values()), refused(bench)) == (480, [])


def test_without_the_right_to_the_metrics_api_nothing_fails(bench):
    bench.demand("strict", "480m")
    become(bench, "audit")
    role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/shiftbook-audit"
    rules = [rule for rule in bench.kube.send("GET", role)["rules"] if rule["apiGroups"] != ["metrics.k8s.io"]]
    bench.kube.send("PATCH", role, {"rules": rules}, "application/merge-patch+json")

    def rbac():
        lines = bench.run("doctor", "audit", "--format", "json").json["lines"]
        return next(line for line in lines if line["check"] == "RBAC")

    eventually(lambda: "no load is read" in rbac()["detail"])
    about = bench.run("snapshot").json["shiftbook"]
    assert (rbac()["result"], about["usage"], about["unread"]) == ("pass", [], {})


def test_the_peak_is_looked_for_once_in_a_snapshot(bench):
    with Site() as site:
        bench.configure(prometheus={"url": f"http://{site.address}"})
        clients = Clients(load_settings())
        snapshot = take_snapshot(clients, clients.settings)
        add_cluster_peak(snapshot, clients)
        add_cluster_peak(snapshot, clients)
    assert (len(site.posts), snapshot.peak, snapshot.notes) == (1, None, [])
