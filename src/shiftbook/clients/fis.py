"""FIS: one template and one experiment for each key, found again by their tags."""

from contextlib import suppress
from typing import Any

from shiftbook.clients.aws import Aws
from shiftbook.errors import ApiError, NotFound
from shiftbook.model.experiments import NOT_STARTED, UNFINISHED, Key
from shiftbook.model.power import CLUSTER_TAG, STOP_INSTANCES, ActionResult, PowerResult


class Fis:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._templates: dict[str, str] = {}  # by token, since a list may lag
        self._experiments: dict[str, str] = {}

    def template(self, key: Key) -> str | None:
        if key.token in self._templates:
            return self._templates[key.token]
        listed = self._aws.pages("fis", "list_experiment_templates", "experimentTemplates")
        return next((one["id"] for one in listed if _has_tags(one, key.tags)), None)

    def create_template(self, key: Key, template: dict[str, Any]) -> None:
        request: dict[str, Any] = template | {"clientToken": key.token, "tags": key.tags}
        created = self._aws.fis.create_experiment_template(**request)
        self._templates[key.token] = created["experimentTemplate"]["id"]

    def delete_template(self, key: Key) -> None:
        if template := self.template(key):
            with suppress(NotFound):
                self._aws.fis.delete_experiment_template(id=template)
        self._templates.pop(key.token, None)

    def start(self, key: Key) -> None:
        template = self.template(key) or ""
        started = self._aws.fis.start_experiment(clientToken=key.token, experimentTemplateId=template, tags=key.tags)
        self._experiments[key.token] = started["experiment"]["id"]

    def read(self, key: Key) -> PowerResult:
        """Returns the experiment as it is now. Its status is NOT_STARTED if there is none."""
        if not (experiment := self._experiment(key)):
            return PowerResult("", NOT_STARTED, "", [])
        found = self._aws.fis.get_experiment(id=experiment)["experiment"]
        actions = [_action(name, action, found.get("targets", {})) for name, action in found.get("actions", {}).items()]
        actions.sort(key=lambda one: (one.action != STOP_INSTANCES, one.name))
        return PowerResult(experiment, found["state"]["status"], found["state"].get("reason", ""), actions)

    def why_ended(self, key: Key) -> str | None:
        found = self.read(key)
        return None if found.status in UNFINISHED else f"it is {found.status}. {found.reason}".strip()

    def stop(self, key: Key) -> bool:
        """Asks FIS to stop the experiment. Returns False if it had ended already."""
        if not (experiment := self._experiment(key)):
            return False
        with suppress(ApiError):  # a read that fails must not keep the stop from being sent
            if self.why_ended(key):
                return False
        try:
            self._aws.fis.stop_experiment(id=experiment)
        except ApiError as error:
            if error.status != 400 or not self.why_ended(key):  # an alarm may have stopped it just now
                raise
            return False
        return True

    def safety_lever(self) -> tuple[str, str]:
        """Returns the status of the Region's safety lever, and the reason that was given for it."""
        state = self._aws.fis.get_safety_lever(id="default")["safetyLever"]["state"]
        return state["status"], state.get("reason", "")

    def interruptions_of(self, cluster: str) -> list[str]:
        """Returns the ids of the cluster's power interruptions that have not ended."""
        listed = self._aws.pages("fis", "list_experiments", "experiments")
        ours = (one for one in listed if _has_tags(one, {CLUSTER_TAG: cluster}))
        return [one["id"] for one in ours if one["state"]["status"] in (*UNFINISHED, "stopping")]

    def _experiment(self, key: Key) -> str | None:
        if key.token not in self._experiments:
            listed = self._aws.pages("fis", "list_experiments", "experiments")
            if found := next((one["id"] for one in listed if _has_tags(one, key.tags)), None):
                self._experiments[key.token] = found
        return self._experiments.get(key.token)


def _has_tags(summary: Any, tags: dict[str, str]) -> bool:
    return bool(tags.items() <= summary.get("tags", {}).items())


def _action(name: str, action: Any, targets: Any) -> ActionResult:
    state, its_targets = action.get("state", {}), (targets.get(one, {}) for one in action.get("targets", {}).values())
    return ActionResult(
        name=name,
        action=action["actionId"],
        what=action.get("description", name),
        status=state.get("status", "pending"),
        reason=state.get("reason", ""),
        started=action.get("startTime"),
        targets=[arn for target in its_targets for arn in target.get("resourceArns", [])],
    )
