"""What a drill holds in memory on the kubeconfig's cluster: two snapshots, the audit, two plans and the watches."""

import importlib
import resource
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

MOST_MB, WATCHED_SECONDS = 300, 90


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def main():
    importlib.import_module("prefect.flow_engine")
    prefects_own = resident()
    importlib.import_module("shiftbook.flows.drill")
    from msgspec.structs import asdict

    from shiftbook.audit.pipeline import audit
    from shiftbook.clients.alarms import Alarms
    from shiftbook.clients.collect import read_cluster
    from shiftbook.clients.kube import Kube
    from shiftbook.drill.plan import DrillRequest, plan_drill
    from shiftbook.measure.recorder import Recorder
    from shiftbook.model.aws import EksCluster
    from shiftbook.model.conditions import Conditions
    from shiftbook.model.snapshot import Snapshot
    from shiftbook.settings import load_settings

    settings, kube, conditions = load_settings(), Kube.from_kubeconfig(None, 60), Conditions(now=datetime.now(UTC))

    def look():
        objects = read_cluster(kube, retry=1)
        return Snapshot(
            **asdict(objects),
            cluster=EksCluster("big", "", "ACTIVE", "", "", "", True, False),
            zones=objects.node_zones,
        )

    first = look()
    audit(first, settings)
    plans = [
        plan_drill(seen, conditions, settings, "run", DrillRequest(None, 600, "shift")) for seen in (first, look())
    ]
    Recorder(SimpleNamespace(kube=kube, alarms=Alarms(None)), settings, plans[-1].expected.conditions).start()
    at_first = resident()
    time.sleep(WATCHED_SECONDS)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - prefects_own
    print(f"A drill's peak memory beyond Prefect's {prefects_own:.0f} MB: {peak:.0f} MB (at most {MOST_MB})")
    print(f"Growth in {WATCHED_SECONDS} s of watching: {resident() - at_first:.1f} MB", flush=True)
    return peak > MOST_MB


sys.exit(main())
