"""The upgrade check as a run. It changes nothing."""

from collections.abc import Sequence
from functools import partial

from shiftbook import clock
from shiftbook.inputs.eksctl import parse_config
from shiftbook.runtime.reading import (
    read_snapshot,
    with_surroundings,
)
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run
from shiftbook.upgrade.check import check_upgrade
from shiftbook.upgrade.report import describe_upgrade, upgrade_headline


def check_before_upgrade(run: Run, replace: Sequence[str], zones: Sequence[str], cluster_config: str | None) -> None:
    snapshot = with_surroundings(run, read_snapshot(run), node_groups=True)
    config = parse_config(cluster_config) if cluster_config else None
    check = partial(check_upgrade, snapshot, run.settings, replace, zones, config, clock.now())
    found = run.step("Check the upgrade", check)
    run.show("upgrade-check", f"Upgrade check of {run.result.cluster}", describe_upgrade(found))
    run.result.steps.append(StepOutcome("Check the upgrade", "done", [headline := f"{upgrade_headline(found)}."]))
    if found.exit_code:
        run.result.note_problem(found.exit_code, headline)
