"""A large hold: few writes of its journal, which stays within a ConfigMap's size."""

from itertools import groupby
from unittest.mock import patch

from shiftbook.changes.journal import VERSION, read_journals
from shiftbook.clients.connection import Clients
from shiftbook.settings import load_settings
from support.bench import RECORDS, ZONE_A
from support.drills import template
from support.holds import DEPLOYMENTS, end, everything, start
from support.waiting import eventually

MANY = 24


def kinds_of_write(bench):
    """Each run of writes to the journal or to workloads, and how long it is."""
    writes = (event for event in bench.kubernetes_writes() if event["objectRef"].get("name") != "observations")
    paths = (event["requestURI"] for event in writes if event["verb"] != "delete")
    kinds = ("workloads" if DEPLOYMENTS in path else "journal" for path in paths if "leases" not in path)
    return [(kind, len(list(run))) for kind, run in groupby(kinds)]


@patch("shiftbook.changes.journal._PACK_ABOVE", 2000)
def test_floors_are_journalled_together_before_any_is_raised(registered):
    for name in (f"many-{number}" for number in range(MANY)):
        pod = template(name, nodeSelector={"topology.kubernetes.io/zone": ZONE_A})
        spec = {"selector": {"matchLabels": {"app": name}}, "template": pod}
        registered.create(DEPLOYMENTS, {"metadata": {"name": name}, "spec": spec})
    eventually(registered.all_ready)
    registered.configure(hold={"raise_floors": ["shop/many-*"]})
    before = everything(registered)

    ran = start(registered)
    assert ran.code == 0, ran.text
    assert f"{MANY} of {MANY} changes are through" in ran.err
    (first, _), (_, patches), (last, saves) = kinds_of_write(registered)
    assert first == "journal"
    assert patches >= MANY
    assert last == "journal"
    assert saves <= 3
    (stored,) = registered.items(RECORDS, labelSelector="shiftbook/record=journal")
    (journal,) = read_journals(Clients(load_settings())).readable
    assert stored["data"]["journal.json"] == f'{{"version": {VERSION}}}'
    assert len(journal.to_undo) == MANY + 1
    assert end(registered, "--force").code == 0
    assert everything(registered) == before
