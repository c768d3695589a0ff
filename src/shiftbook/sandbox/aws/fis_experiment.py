"""Takes one FIS experiment, and each of its actions, through their states."""

import time

from shiftbook.sandbox.aws.alarms import Alarms
from shiftbook.sandbox.aws.fis_effects import Effects, check_trust
from shiftbook.sandbox.aws.fis_targets import Failure, Resources, Targets
from shiftbook.sandbox.aws.fis_templates import RESTART, seconds_in
from shiftbook.sandbox.aws.protocol import Json
from shiftbook.sandbox.switches import Switches

_ENDED = ("completed", "stopped", "failed", "cancelled")


class Experiment:
    def __init__(self, body: Json, switches: Switches, alarms: Alarms, targets: Targets, effects: Effects) -> None:
        self.body, self._switches = body, switches
        self._alarms, self._targets, self._effects = alarms, targets, effects
        self.resolved: dict[str, Resources] = {}  # by target
        self._outcome = ("", "")  # the status and the reason that follow `stopping`
        self._since = time.time()  # of the experiment's status
        for action in body["actions"].values():
            action |= {"parameters": action.get("parameters", {}), "resources": {}, "changed": []}
            _set(action, "pending", "Initial state")
        _set(body, "initiating", "Experiment is initiating.")

    @property
    def has_ended(self) -> bool:
        return _status(self.body) in _ENDED

    def actions(self, *statuses: str) -> list[Json]:
        return [action for action in self.body["actions"].values() if _status(action) in statuses]

    def advance(self) -> None:
        status, waited = _status(self.body), time.time() - self._since
        try:
            if status == "initiating":
                self._check_start()
                if waited >= self._switches.experiment_start_delay:
                    self._resolve_targets()
                    self.body["startTime"] = time.time()
                    _set(self.body, "running", "Experiment is running.")
            if _status(self.body) == "running":
                self._run()
        except Failure as failure:
            self.stop("failed", str(failure))
        if status == "stopping" and waited >= self._switches.experiment_stop_delay:
            for action in self.actions("stopping"):
                if problem := self._end(action, "stopped"):
                    self._outcome = ("failed", problem)
            self._conclude(*self._outcome)

    def stop(self, outcome: str, reason: str) -> None:
        """Ends the experiment. Actions that have begun clean up first, and their faults last until then."""
        if self.has_ended or _status(self.body) == "stopping":
            return
        for action in self.actions("pending"):
            _set(action, "cancelled", "Action was cancelled.")
        for action in self.actions("running"):
            _set(action, "stopping", "Action is stopping.")
        if outcome == "stopped" or self.actions("stopping"):
            self._outcome, self._since = (outcome, reason), time.time()
            _set(self.body, "stopping", reason)
        else:
            self._conclude(outcome, reason)

    def age(self, seconds: float) -> None:
        for action in self.actions("running"):
            action["due"] -= seconds

    def _alarm_states(self) -> dict[str, str | None]:
        return {s["value"]: self._alarms.state(s["value"]) for s in self.body["stopConditions"] if "value" in s}

    def _check_start(self) -> None:
        if arn := next((arn for arn, state in self._alarm_states().items() if state != "OK"), None):
            raise Failure(f"A stop condition's alarm is not OK: {arn}")
        check_trust(self.body["roleArn"])

    def _resolve_targets(self) -> None:
        for name, target in self.body.get("targets", {}).items():
            self.resolved[name] = self._targets.resolve(name, target)
            if not self.resolved[name] and self.body["experimentOptions"]["emptyTargetResolutionMode"] == "fail":
                raise Failure(f"Target resolution returned empty set for {name}.")

    def _run(self) -> None:
        if "ALARM" in self._alarm_states().values():
            self.stop("stopped", "Experiment halted by stop condition.")
            return
        actions = self.body["actions"]
        for name, action in actions.items():
            is_next = all(_status(actions[other]) in ("completed", "skipped") for other in action.get("startAfter", []))
            try:
                if _status(action) == "pending" and is_next:
                    self._begin(name, action)
                elif _status(action) == "running" and time.time() < action["due"]:
                    self._effects.sustain(action)
                elif _status(action) == "running" and (problem := self._end(action, "completed")):
                    raise Failure(problem)
            except Failure as failure:
                self._end(action, "failed", str(failure))
                raise
        if not self.actions("pending", "running"):
            self._conclude("completed", "Experiment completed.")

    def _begin(self, name: str, action: Json) -> None:
        targets, parameters = action.get("targets", {}).values(), action["parameters"]
        action["resources"] = {arn: found for target in targets for arn, found in self.resolved[target].items()}
        is_preview = self.body["experimentOptions"]["actionsMode"] == "skip-all"
        is_switched_off = {name, action["actionId"]} & {*self._switches.skipped_actions}
        if is_preview or is_switched_off or (targets and not action["resources"]):
            _set(action, "skipped", "Action was skipped.")
            return
        action["startTime"] = time.time()
        action["due"] = time.time() + seconds_in(parameters.get("duration") or parameters.get(RESTART, ""))
        self._effects.begin(action, self.body["roleArn"])
        _set(action, "running", "Action is running.")

    def _end(self, action: Json, status: str, reason: str = "") -> str | None:
        """Runs the action's clean-up. Returns the reason if that failed."""
        action["endTime"] = time.time()
        try:
            self._effects.end(action, self.body["roleArn"])
        except Failure as failure:
            _set(action, "failed", str(failure))
            return str(failure)
        _set(action, status, reason or f"Action was {status}.")
        return None

    def _conclude(self, status: str, reason: str) -> None:
        self.body["endTime"] = time.time()
        _set(self.body, status, reason)


def _status(holder: Json) -> str:
    return str(holder["state"]["status"])


def _set(holder: Json, status: str, reason: str) -> None:
    holder["state"] = {"status": status, "reason": reason[:512]}
