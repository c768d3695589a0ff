"""What each FIS action does to the sandbox. An action that is not named here only goes through its states."""

import json
from contextlib import suppress

from shiftbook.sandbox.aws.account import decide, find_role
from shiftbook.sandbox.aws.arc import Arc
from shiftbook.sandbox.aws.fis_targets import Failure, Resources, tags_of
from shiftbook.sandbox.aws.fis_templates import ACTIONS, RESTART, SHIFT, STOP, ZONE
from shiftbook.sandbox.aws.instances import Instances
from shiftbook.sandbox.aws.protocol import AwsError, Json


class Effects:
    """An action keeps its `resources`, and the ids of what it has `changed`. Any method may raise Failure."""

    def __init__(self, arc: Arc, instances: Instances, zone_ids: dict[str, str]) -> None:
        self._arc, self._instances, self._zone_ids = arc, instances, zone_ids

    def begin(self, action: Json, role: str) -> None:
        _authorize(role, ACTIONS[action["actionId"]].permission, action)
        if action["actionId"] == STOP:
            self._stop(action)
        elif action["actionId"] == SHIFT:
            zone = action["parameters"][ZONE]
            for arn in action["resources"]:
                try:
                    action["changed"].append(self._arc.start_experiment(arn, self._zone_ids.get(zone, zone)))
                except AwsError as error:
                    raise Failure(error.message) from None

    def sustain(self, action: Json) -> None:
        """Keeps renewing a shift of one minute, as the real FIS does."""
        for shift in action["changed"] if action["actionId"] == SHIFT else ():
            try:
                self._arc.UpdateZonalShift({"zonalShiftId": shift, "expiresIn": "1m"})
            except AwsError as error:
                raise Failure(error.message) from None

    def end(self, action: Json, role: str) -> None:
        changed, action["changed"] = action["changed"], []
        if action["actionId"] == SHIFT:
            for shift in changed:
                with suppress(AwsError):
                    self._arc.CancelZonalShift({"zonalShiftId": shift})
        elif changed and RESTART in action["parameters"]:
            _authorize(role, "ec2:StartInstances", action)
            self._instances.stopped -= {*changed}
            gone = [name for name in changed if self._instances.state(name) == "terminated"]
            if gone and action["parameters"].get("completeIfInstancesTerminated") != "true":
                raise Failure(f"The instance {gone[0]} was terminated, and cannot be started.")

    def _stop(self, action: Json) -> None:
        """Stops all of the action's instances or none, as one call of StopInstances does."""
        names = [instance["InstanceId"] for instance in action["resources"].values()]
        for name in names:
            if not (instance := self._instances.live.get(name)):
                raise Failure(f"The instance {name} is not in a state from which it can be stopped.")
            if instance.is_spot:
                raise Failure(f"You can't stop the Spot Instance {name}, because its request is one-time.")
            if instance.is_auto_mode:
                raise Failure(f"The instance {name} is managed by EKS Auto Mode, and cannot be stopped.")
        action["changed"] = names
        self._instances.stopped |= {*names}


def check_trust(role_arn: str) -> None:
    role = find_role(role_arn)
    if not role or "fis.amazonaws.com" not in json.dumps(role.assume_role_policy_document):
        raise Failure(f"FIS is unable to assume the role {role_arn}.")


def _authorize(role: str, permission: str, action: Json) -> None:
    resources: Resources = action["resources"]
    for arn, resource in resources.items():
        context = {"ec2:FisActionId": action["actionId"], "ec2:FisTargetArns": arn}
        context["arc-zonal-shift:ResourceIdentifier"] = arn
        context["ec2:AvailabilityZone"] = resource.get("Placement", resource).get("AvailabilityZone", "")
        for prefix in ("aws", permission.partition(":")[0]):
            context |= {f"{prefix}:ResourceTag/{key}": value for key, value in tags_of(resource).items()}
        if decide(role, permission, "*" if permission == "ec2:InjectApiError" else arn, context) != "allowed":
            raise Failure(f"The experiment's role is not authorized to perform {permission} on {arn}")
