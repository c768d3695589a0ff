from typing import Any

from prefect import State, flow

from shiftbook.flows.parameters import Cluster, Region
from shiftbook.tasks.conduct import conduct
from shiftbook.tasks.sweep import recover_dead_runs


@flow(persist_result=False)
def sweep(*, cluster: Cluster = None, region: Region = None) -> State[Any]:
    """Put back whatever a run that died had changed. It asks nobody, since it only undoes what was approved."""
    return conduct(recover_dead_runs, cluster=cluster, region=region, dry_run=False, yes=False, reason=None)
