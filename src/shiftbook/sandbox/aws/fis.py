"""FIS's API, for the zonal shift and the actions of a power interruption. moto's plays no action."""

import copy
import random
import time
import uuid
from typing import TypeVar

from shiftbook.sandbox import ACCOUNT, REGION
from shiftbook.sandbox.aws.alarms import Alarms
from shiftbook.sandbox.aws.arc import Arc
from shiftbook.sandbox.aws.fis_effects import Effects
from shiftbook.sandbox.aws.fis_experiment import Experiment
from shiftbook.sandbox.aws.fis_targets import Targets
from shiftbook.sandbox.aws.fis_templates import API_CAPACITY, ZONES, check_template
from shiftbook.sandbox.aws.groups import ScalingGroups
from shiftbook.sandbox.aws.instances import Instances
from shiftbook.sandbox.aws.protocol import AwsError, Json
from shiftbook.sandbox.switches import Switches

_Found = TypeVar("_Found")
_ARN = f"arn:aws:fis:{REGION}:{ACCOUNT}"
_MOST_ACTIVE = 5
_OPTIONS = {"accountTargeting": "single-account", "emptyTargetResolutionMode": "fail"}


class Fis:
    def __init__(
        self,
        switches: Switches,
        arc: Arc,
        alarms: Alarms,
        instances: Instances,
        groups: ScalingGroups,
        zone_ids: dict[str, str],
    ) -> None:
        self._switches, self._alarms, self._zone_ids = switches, alarms, zone_ids
        self._targets = Targets(switches, instances, groups, zone_ids)
        self._effects = Effects(arc, instances, zone_ids)
        self.reset()

    def reset(self) -> None:
        self._templates: dict[str, Json] = {}
        self._experiments: dict[str, Experiment] = {}
        self._lever = {"status": "disengaged", "reason": "The safety lever has not been engaged."}

    def advance(self) -> None:
        for experiment in self._active():
            experiment.advance()
        if self._lever["status"] == "engaging" and not self._active():
            self._lever["status"] = "engaged"

    def age(self, seconds: float) -> None:
        """Brings the end of each running action nearer, since none may be shorter than a minute."""
        for experiment in self._active():
            experiment.age(seconds)

    def zones_refused_to(self, role: str) -> set[str]:
        """Returns the zones in which a launch by the role would get a capacity error now."""
        return {
            zone
            for experiment in self._active()
            for action in experiment.actions("running", "stopping")
            if action["actionId"] == API_CAPACITY and role in action["resources"]
            if random.randrange(100) < int(action["parameters"]["percentage"])
            for zone in self._targets.zones_in(action["parameters"][ZONES])
        }

    def CreateExperimentTemplate(self, request: Json) -> Json:
        check_template(request, [*self._zone_ids, *self._zone_ids.values()])
        if not (template := _repeated(request, list(self._templates.values()))):
            options = {"experimentOptions": _OPTIONS | request.get("experimentOptions", {})}
            template = copy.deepcopy(request) | options | _new("EXT", "experiment-template")
            self._templates[template["id"]] = template
        return {"experimentTemplate": template}

    def GetExperimentTemplate(self, request: Json) -> Json:
        return {"experimentTemplate": _find(self._templates, request["id"])}

    def DeleteExperimentTemplate(self, request: Json) -> Json:
        return {"experimentTemplate": self._templates.pop(_find(self._templates, request["id"])["id"])}

    def ListExperimentTemplates(self, request: Json) -> Json:
        return {"experimentTemplates": list(self._templates.values())}

    def StartExperiment(self, request: Json) -> Json:
        template = _find(self._templates, request["experimentTemplateId"])
        if repeat := _repeated(request, [experiment.body for experiment in self._experiments.values()]):
            return {"experiment": repeat}
        if len(self._active()) >= _MOST_ACTIVE:
            message = f"The quota of {_MOST_ACTIVE} active experiments is exceeded."
            raise AwsError(402, "ServiceQuotaExceededException", message)
        options = template["experimentOptions"] | {"actionsMode": "run-all"} | request.get("experimentOptions", {})
        body: Json = copy.deepcopy(template) | {"tags": {}} | request | {"experimentOptions": options}
        body |= _new("EXP", "experiment")
        experiment = Experiment(body, self._switches, self._alarms, self._targets, self._effects)
        self._experiments[body["id"]] = experiment
        if self._lever["status"] != "disengaged":
            experiment.stop("cancelled", "Experiment cancelled, because the safety lever is engaged.")
        return {"experiment": body}

    def GetExperiment(self, request: Json) -> Json:
        return {"experiment": _find(self._experiments, request["id"]).body}

    def ListExperiments(self, request: Json) -> Json:
        found, template = [one.body for one in self._experiments.values()], request.get("experimentTemplateId")
        return {"experiments": [body for body in found if template in (None, body["experimentTemplateId"])]}

    def ListExperimentResolvedTargets(self, request: Json) -> Json:
        experiment = _find(self._experiments, request["experimentId"])
        found = [
            {"targetName": name, "resourceType": target["resourceType"], "targetInformation": {"arn": arn}}
            for name, target in experiment.body.get("targets", {}).items()
            if request.get("targetName") in (None, name)
            for arn in experiment.resolved.get(name, ())
        ]
        return {"resolvedTargets": found}

    def StopExperiment(self, request: Json) -> Json:
        if (experiment := _find(self._experiments, request["id"])).has_ended:
            raise AwsError(400, "ValidationException", "Cannot modify the state of an experiment in final state")
        experiment.stop("stopped", "Experiment stopped by user.")
        return {"experiment": experiment.body}

    def GetSafetyLever(self, request: Json) -> Json:
        state = _find({"default": self._lever}, request["id"])
        return {"safetyLever": {"id": "default", "arn": f"{_ARN}:safety-lever/default", "state": state}}

    def UpdateSafetyLeverState(self, request: Json) -> Json:
        _find({"default": self._lever}, request["id"]).update(request["state"])
        if self._lever["status"] == "engaged":
            for experiment in self._active():
                experiment.stop("stopped", "Experiment stopped, because the safety lever was engaged.")
                self._lever["status"] = "engaging"
        return self.GetSafetyLever(request)

    def _active(self) -> list[Experiment]:
        return [experiment for experiment in self._experiments.values() if not experiment.has_ended]


def _new(prefix: str, kind: str) -> Json:
    name = prefix + uuid.uuid4().hex[:14]
    return {"id": name, "arn": f"{_ARN}:{kind}/{name}", "creationTime": time.time()}


def _repeated(request: Json, earlier: list[Json]) -> Json | None:
    return next((body for body in earlier if body["clientToken"] == request["clientToken"]), None)


def _find(found: dict[str, _Found], name: str) -> _Found:
    if name not in found:
        raise AwsError(404, "ResourceNotFoundException", f"{name} was not found.")
    return found[name]
