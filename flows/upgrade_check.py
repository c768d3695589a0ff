from functools import partial
from typing import Any

from prefect import State, flow

from shiftbook import clock, flags
from shiftbook.inputs.eksctl import parse_config
from shiftbook.orchestration.flows import run_flow
from shiftbook.runtime.reading import (
    read_snapshot,
    with_surroundings,
)
from shiftbook.runtime.result import Outcome
from shiftbook.runtime.run import Run
from shiftbook.upgrade.check import check_upgrade
from shiftbook.upgrade.report import describe_upgrade, upgrade_headline


@flow(persist_result=False)
def upgrade_check(
    *,
    replace: flags.ReplacedGroups = None,
    zones: flags.Zones = None,
    cluster_config: flags.ClusterConfig = None,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
) -> State[Any]:
    """Find pods that would have no node in their volume's zone once nodes are replaced. It changes nothing."""

    def runbook(run: Run) -> None:
        snapshot = with_surroundings(run, read_snapshot(run), node_groups=True)
        config = parse_config(cluster_config) if cluster_config else None
        check = partial(check_upgrade, snapshot, run.settings, replace or (), zones or (), config, clock.now())
        found = run.step("Check the upgrade", check)
        run.show("upgrade-check", f"Upgrade check of {run.result.cluster}", describe_upgrade(found))
        run.result.steps.append(Outcome("Check the upgrade", "done", [headline := f"{upgrade_headline(found)}."]))
        if found.exit_code:
            run.result.note_problem(found.exit_code, headline)

    return run_flow("upgrade-check", runbook, cluster, region)
