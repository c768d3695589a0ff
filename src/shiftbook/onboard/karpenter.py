"""The step that turns on Karpenter's zonal shift setting, or says why it cannot."""

import json

from msgspec.structs import replace

from shiftbook.changes.journal import AnyChange
from shiftbook.changes.karpenter import EnableKarpenter, GrantKarpenter, policy_name
from shiftbook.model.karpenter import FLAG, NEEDED_ACTIONS, SETTING, Karpenter, policy_for
from shiftbook.model.needs import SCP_ADVICE
from shiftbook.model.snapshot import Snapshot
from shiftbook.runtime.plan import Step
from shiftbook.settings import Settings
from shiftbook.suggested_command import suggest
from shiftbook.text import listing

NAME = "Enable Karpenter's setting"
_WITHOUT_IT = "To onboard without this step, set karpenter.enable = false."
_COMMIT = "Commit the value shown, or its next deploy may turn it off."
_TO_COMMIT = f"""\
# In the chart's values:
settings:
  enableZonalShift: true
# Or, in a plain manifest, on the controller container:
env:
  - {{name: {SETTING}, value: "true"}}"""


def plan_karpenter(snapshot: Snapshot, settings: Settings, temporary: bool = False) -> Step:
    karpenter = snapshot.karpenter
    if karpenter is None and snapshot.cluster.auto_mode:
        return Step(name=NAME, skipped="The cluster uses EKS Auto Mode, which follows a shift by itself.")
    if karpenter is None:
        return Step(name=NAME, skipped="No Karpenter was found in any namespace.")
    if not settings.karpenter.enable:
        return Step(name=NAME, skipped="karpenter.enable is false.")
    if karpenter.setting == "on" and not karpenter.missing_actions:
        return Step(name=NAME, skipped=f"It is already on in {karpenter.deployment}.")
    if karpenter.older_than(1, 13):
        why = "has no such setting" if karpenter.older_than(1, 12) else "can still launch in a shifted zone"
        return Step(name=NAME, left_to_you=f"Karpenter {karpenter.version} {why}. Upgrade to 1.14.1 or later.")

    grant: list[AnyChange] = []
    if karpenter.role is None or (karpenter.missing_actions is None and not karpenter.iam):
        return _unchecked_role(karpenter, snapshot.cluster.arn)
    if karpenter.denied_by_scp:
        why = f"{karpenter.role} may not call {listing(karpenter.denied_by_scp)}, so Karpenter would crash."
        return Step(name=NAME, blocked=f"{why} {SCP_ADVICE} {_WITHOUT_IT}")
    may_lack = list(NEEDED_ACTIONS) if karpenter.iam == "in doubt" and settings.karpenter.add_permission else []
    if missing := karpenter.missing_actions or may_lack:
        policy = policy_for(missing, snapshot.cluster.arn)
        if not settings.karpenter.add_permission:
            why = f"{karpenter.role} may not call {listing(missing)}, so Karpenter would crash."
            fix = "Add the statement shown, or set karpenter.add_permission = true."
            return Step(name=NAME, blocked=f"{why} {fix}", snippet=json.dumps(policy, indent=2))
        grant = [GrantKarpenter(role=karpenter.role, policy=policy_name(snapshot.cluster.name), after=policy)]
    if karpenter.setting == "on":
        return Step(name=NAME, changes=grant)
    step = _turn_on(karpenter, grant, during_shift=bool(snapshot.shifts))
    if karpenter.iam:
        needs = f"It needs {listing(NEEDED_ACTIONS)}. If its new pods do not start, this run is undone."
        step.notes.append(f"Karpenter's role is unchecked. {karpenter.role_problem} {needs}")
    return _without_advice_to_commit(step) if temporary else step


def _without_advice_to_commit(step: Step) -> Step:
    """Returns the step for a temporary onboarding.

    That run ends by unregistering the cluster, and a committed setting would then crash Karpenter.
    """
    if step.left_to_you:
        why = f"Shiftbook cannot turn it on for this run alone. To turn it on for good, run `{suggest('onboard')}`."
        return Step(name=NAME, left_to_you=why)
    return replace(step, snippet="", notes=[note for note in step.notes if _COMMIT not in note])


def _unchecked_role(karpenter: Karpenter, cluster_arn: str) -> Step:
    problem = karpenter.role_problem or "Neither IRSA nor Pod Identity names one; set karpenter.role_arn."
    why = f"Karpenter's IAM role could not be checked, and a wrong one would crash it. {problem}"
    policy = json.dumps(policy_for(list(NEEDED_ACTIONS), cluster_arn), indent=2)
    return Step(name=NAME, blocked=f"{why} {_WITHOUT_IT}", snippet=policy)


def _turn_on(karpenter: Karpenter, grant: list[AnyChange], during_shift: bool) -> Step:
    manager = karpenter.manager
    if manager and manager.reverts:
        why = f"{manager} would revert a patch, so the setting stays off. After this run, commit the value shown."
        return Step(name=NAME, changes=grant, left_to_you=why, snippet=_TO_COMMIT)
    if not karpenter.patchable:
        why = f"It is set by --{FLAG} or by a reference in {karpenter.deployment}. After this run, change it there."
        return Step(name=NAME, changes=grant, left_to_you=why)
    if during_shift:
        return Step(name=NAME, blocked="Restarting Karpenter during a shift can leave its pods Pending.")
    if karpenter.unsettled:
        return Step(name=NAME, blocked=f"Karpenter is not healthy enough to restart: {karpenter.unsettled}.")

    notes = [f"{manager} owns it. {_COMMIT}"] if manager else []
    if karpenter.version is None:
        notes.append("Its version could not be read. It needs to be 1.13 or later.")
    enable = EnableKarpenter(deployment=karpenter.deployment, container=karpenter.container, before=karpenter.variable)
    return Step(name=NAME, changes=[*grant, enable], notes=notes, snippet=_TO_COMMIT if manager else "")
