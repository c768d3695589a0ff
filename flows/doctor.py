from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.doctor.checkup import checkup
from shiftbook.doctor.report import describe_checkup
from shiftbook.errors import Exit
from shiftbook.orchestration.flows import run_flow
from shiftbook.orchestration.health import prefect_check
from shiftbook.permissions.roles import chosen_roles
from shiftbook.runtime.run import Run


@flow(persist_result=False)
def doctor(
    *,
    roles: flags.Roles = None,
    notify: flags.Notify = False,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
) -> State[Any]:
    """Check that the machine that runs this could run the incident, or another role's work. It changes nothing."""

    def runbook(run: Run) -> None:
        run.notifies = "problems"
        chosen = chosen_roles(roles)
        found = run.step("Check", lambda: checkup(run.settings, run.wrong_settings, chosen, prefect_check(), notify))
        run.show("doctor", found.headline, describe_checkup(found))
        run.result.summary = found.headline
        for line in (line for line in found.lines if line.result != "pass"):
            run.result.note_problem(Exit.FAILED if line.result == "fail" else Exit.REFUSED, str(line))

    return run_flow("doctor", runbook, cluster, region)
