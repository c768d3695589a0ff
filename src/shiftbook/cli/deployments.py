"""The `deployments` command."""

from shiftbook.cli.options import FROM_SETTINGS, Target


def deployments(*, target: Target = FROM_SETTINGS) -> None:
    """Print a prefect.yaml for `prefect deploy --all`, with each cluster's flows and schedules."""
    from shiftbook.deployments.specs import prefect_yaml

    print(prefect_yaml(**target.flags()), end="")
