"""Create an automation that pauses the scheduled drill after a drill fails, until someone turns it on again.

python examples/pause_drills.py prod drill/shiftbook-drill
"""

import sys

from prefect import get_client
from prefect.automations import Automation, EventTrigger, PauseDeployment
from prefect.events import ResourceSpecification


def pause_drills_after_a_failure(cluster: str, deployment: str) -> Automation:
    with get_client(sync_client=True) as client:
        deployment_id = client.read_deployment_by_name(deployment).id
    automation = Automation(
        name=f"Pause the drills of {cluster} after a failure",
        trigger=EventTrigger(
            expect={"shiftbook.drill.failed", "shiftbook.drill.aborted"},
            match=ResourceSpecification({"shiftbook.cluster": cluster, "shiftbook.kind": "drill"}),
        ),
        actions=[PauseDeployment(source="selected", deployment_id=deployment_id)],
    )
    automation.create()
    return automation


if __name__ == "__main__":
    pause_drills_after_a_failure(*sys.argv[1:])
