from functools import partial
from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.capacity.calculation import CapacityRequest
from shiftbook.capacity.runbook import (
    provide_capacity,
)
from shiftbook.orchestration.flows import run_flow


@flow(persist_result=False)
def capacity(
    *,
    option: flags.Option = "warm-seats",
    peak: flags.Peak = None,
    workload: flags.Workloads = None,
    instance_type: flags.InstanceType = None,
    apply: flags.Apply = False,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
) -> State[Any]:
    """Work out what the other zones need when one is lost, and publish or apply the manifests that would provide it."""
    request = CapacityRequest(option, peak or (), workload or (), instance_type)

    runbook = partial(provide_capacity, request=request, apply=apply)
    return run_flow("capacity", runbook, cluster, region, dry_run=dry_run, yes=yes, reason=reason)
