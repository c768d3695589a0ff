"""Deploy manifests only if they would survive the loss of any zone.

python examples/gate_deployment.py manifests/
"""

import subprocess
import sys

from prefect import flow, task

from shiftbook.tasks import audit, take_snapshot


@task
def deploy(manifests: str) -> None:
    subprocess.run(["kubectl", "apply", "--filename", manifests], check=True)


@flow
def gated_deployment(manifests: str) -> None:
    found = audit(take_snapshot(paths=[manifests]), fail_on="high")
    if found.exit_code:  # which is also so if something could not be judged
        problems = [f"{finding.namespace}/{finding.name}: {finding.message}" for finding in found.findings]
        problems += [f"{gap.kind} {gap.name} was not judged. {gap.why}" for gap in found.not_judged]
        raise RuntimeError("\n".join(["The audit did not pass, so nothing was deployed.", *problems, *found.notes]))
    deploy(manifests)


if __name__ == "__main__":
    gated_deployment(sys.argv[1])
