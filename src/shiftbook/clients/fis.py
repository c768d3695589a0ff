"""FIS: one template and one experiment for a run, found again by their tag."""

from contextlib import suppress
from typing import Any

from shiftbook.clients.aws import Aws
from shiftbook.errors import NotFound

_TAG = "shiftbook/run"
_ACTION, _RESOURCE_TYPE = "aws:arc:start-zonal-autoshift", "aws:arc:zonal-shift-managed-resource"
_UNFINISHED = ("pending", "initiating", "running")


class Fis:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._templates: dict[str, str] = {}  # by run, since a list may lag
        self._experiments: dict[str, str] = {}

    def template(self, run: str) -> str | None:
        if run in self._templates:
            return self._templates[run]
        pages = self._aws.fis.get_paginator("list_experiment_templates").paginate()
        return next((t["id"] for page in pages for t in page["experimentTemplates"] if _is_of(t, run)), None)

    def create_template(self, run: str, arn: str, zone_id: str, minutes: int, role: str, alarms: list[str]) -> None:
        stops: list[Any] = [{"source": "aws:cloudwatch:alarm", "value": alarm} for alarm in alarms]
        shift = {"duration": f"PT{minutes}M", "availabilityZoneIdentifier": zone_id}
        created = self._aws.fis.create_experiment_template(
            clientToken=run,
            description=f"shiftbook drill {run}",
            roleArn=role,
            stopConditions=stops or [{"source": "none"}],
            targets={"cluster": {"resourceType": _RESOURCE_TYPE, "resourceArns": [arn], "selectionMode": "ALL"}},
            actions={"shift": {"actionId": _ACTION, "parameters": shift, "targets": {"ManagedResources": "cluster"}}},
            tags={_TAG: run},
        )
        self._templates[run] = created["experimentTemplate"]["id"]

    def delete_template(self, run: str) -> None:
        if template := self.template(run):
            with suppress(NotFound):
                self._aws.fis.delete_experiment_template(id=template)
        self._templates.pop(run, None)

    def start(self, run: str) -> None:
        template = self.template(run) or ""
        started = self._aws.fis.start_experiment(clientToken=run, experimentTemplateId=template, tags={_TAG: run})
        self._experiments[run] = started["experiment"]["id"]

    def status(self, run: str) -> tuple[str, str]:
        """Returns the status of the run's experiment, and FIS's reason for it."""
        if not (experiment := self._experiment(run)):
            return "not started", ""
        state = self._aws.fis.get_experiment(id=experiment)["experiment"]["state"]
        return state["status"], state.get("reason", "")

    def why_ended(self, run: str) -> str | None:
        status, reason = self.status(run)
        return None if status in _UNFINISHED else f"it is {status}. {reason}".strip()

    def stop(self, run: str) -> bool:
        if unfinished := not self.why_ended(run):
            self._aws.fis.stop_experiment(id=self._experiment(run) or "")
        return unfinished

    def _experiment(self, run: str) -> str | None:
        if run not in self._experiments:
            pages = self._aws.fis.get_paginator("list_experiments").paginate()
            if found := next((e["id"] for page in pages for e in page["experiments"] if _is_of(e, run)), None):
                self._experiments[run] = found
        return self._experiments.get(run)


def _is_of(summary: Any, run: str) -> bool:
    return bool(summary.get("tags", {}).get(_TAG) == run)
