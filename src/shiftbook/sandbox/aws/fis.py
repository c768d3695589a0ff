"""FIS, for its one zonal shift action. moto's makes no shift."""

import re
import time
import uuid
from contextlib import suppress

from shiftbook.sandbox.aws.alarms import Alarms
from shiftbook.sandbox.aws.arc import Arc
from shiftbook.sandbox.aws.protocol import AwsError, Json

_STARTING = 0.5  # seconds from pending to running


class Fis:
    def __init__(self, arc: Arc, alarms: Alarms) -> None:
        self._arc, self._alarms = arc, alarms
        self.reset()

    def reset(self) -> None:
        self._templates: dict[str, Json] = {}
        self._experiments: dict[str, Json] = {}

    def advance(self) -> None:
        """Keeps renewing a shift of one minute, as the real FIS does."""
        for experiment in self._experiments.values():
            status, age = experiment["state"]["status"], time.time() - experiment["creationTime"]
            (action,), (target,) = experiment["actions"].values(), experiment["targets"].values()
            (arn,), parameters = target["resourceArns"], action["parameters"]
            alarms = (stop["value"] for stop in experiment["stopConditions"] if "value" in stop)
            try:
                if status == "pending" and any(self._alarms.state(alarm) != "OK" for alarm in alarms):
                    experiment["state"] = {"status": "failed", "reason": "A stop condition's alarm is not OK."}
                elif status == "pending" and age >= _STARTING:
                    experiment["shift"] = self._arc.start_experiment(arn, parameters["availabilityZoneIdentifier"])
                    experiment["state"] = {"status": "running"}
                elif status == "running" and age > 60 * int(parameters["duration"][2:-1]):
                    self._finish(experiment, "completed")
                elif status == "running":
                    self._arc.UpdateZonalShift({"zonalShiftId": experiment["shift"], "expiresIn": "1m"})
            except AwsError as error:
                experiment["state"] = {"status": "failed", "reason": error.message}

    def CreateExperimentTemplate(self, request: Json) -> Json:
        for action in request["actions"].values():
            duration = action.get("parameters", {}).get("duration", "")
            if action["actionId"] != "aws:arc:start-zonal-autoshift" or not re.fullmatch(r"PT\d+M", duration):
                raise AwsError(400, "ValidationException", "The sandbox has only the zonal shift action, in minutes.")
            if action.get("targets", {}).get("ManagedResources") not in request.get("targets", {}):
                raise AwsError(400, "ValidationException", "The action needs a ManagedResources target.")
        return {"experimentTemplate": _once(self._templates, "EXT", request)}

    def DeleteExperimentTemplate(self, request: Json) -> Json:
        return {"experimentTemplate": self._templates.pop(_find(self._templates, request["id"])["id"])}

    def ListExperimentTemplates(self, request: Json) -> Json:
        return {"experimentTemplates": list(self._templates.values())}

    def StartExperiment(self, request: Json) -> Json:
        template = _find(self._templates, request["experimentTemplateId"])
        return {"experiment": _once(self._experiments, "EXP", template | request | {"state": {"status": "pending"}})}

    def GetExperiment(self, request: Json) -> Json:
        return {"experiment": _find(self._experiments, request["id"])}

    def ListExperiments(self, request: Json) -> Json:
        return {"experiments": list(self._experiments.values())}

    def StopExperiment(self, request: Json) -> Json:
        self._finish(experiment := _find(self._experiments, request["id"]), "stopped")
        return {"experiment": experiment}

    def _finish(self, experiment: Json, status: str) -> None:
        if experiment["state"]["status"] == "running":
            with suppress(AwsError):
                self._arc.CancelZonalShift({"zonalShiftId": experiment["shift"]})
        experiment["state"] = {"status": status}


def _once(found: dict[str, Json], prefix: str, request: Json) -> Json:
    if repeat := next((item for item in found.values() if item["clientToken"] == request["clientToken"]), None):
        return repeat
    name = prefix + uuid.uuid4().hex[:14]
    return found.setdefault(name, request | {"id": name, "creationTime": time.time()})


def _find(found: dict[str, Json], name: str) -> Json:
    if name not in found:
        raise AwsError(404, "ResourceNotFoundException", f"{name} was not found.")
    return found[name]
