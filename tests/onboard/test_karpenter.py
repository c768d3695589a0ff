import pytest

from shiftbook.model.gitops import Manager
from shiftbook.model.karpenter import NEEDED_ACTIONS, flag_in, version_in
from shiftbook.onboard.karpenter import plan_karpenter
from support.builders import karpenter, settings, snapshot

MISSING = list(NEEDED_ACTIONS[:1])


@pytest.mark.parametrize(
    ("found", "allowed", "changes", "outcome", "why"),
    [
        (None, {}, [], "skipped", "No Karpenter"),
        (karpenter(), {}, ["EnableKarpenter"], "", ""),
        (karpenter(), {"enable": False}, [], "skipped", "enable is false"),
        (karpenter(setting="on"), {}, [], "skipped", "already on"),
        (karpenter(version="1.9.0"), {}, [], "left_to_you", "no such setting"),
        (karpenter(version="1.12.2"), {}, [], "left_to_you", "can still launch"),
        (karpenter(missing_actions=MISSING), {}, [], "blocked", "GetManagedResource"),
        (karpenter(missing_actions=MISSING), {"add_permission": True}, ["GrantKarpenter", "EnableKarpenter"], "", ""),
        (karpenter(missing_actions=MISSING, setting="on"), {"add_permission": True}, ["GrantKarpenter"], "", ""),
        (karpenter(missing_actions=None), {"add_permission": True}, [], "blocked", "could not be checked"),
        (karpenter(patchable=False), {}, [], "left_to_you", "--enable-zonal-shift"),
        (karpenter(unsettled="1 Ready"), {}, [], "blocked", "not healthy"),
        (
            karpenter(manager=Manager("Flux Kustomization", "infra", reverts=True)),
            {},
            [],
            "left_to_you",
            "would revert",
        ),
    ],
)
def test_the_step(found, allowed, changes, outcome, why):
    step = plan_karpenter(snapshot(karpenter=found), settings(karpenter=allowed))
    assert [type(change).__name__ for change in step.changes] == changes
    reasons = {name: getattr(step, name) for name in ("skipped", "left_to_you", "blocked") if getattr(step, name)}
    assert list(reasons) == ([outcome] if outcome else [])
    assert why in reasons.get(outcome, "")


@pytest.mark.parametrize(
    ("image", "version"),
    [("registry:5000/karpenter:v1.13.0@sha256:1a2", "1.13.0"), ("10.0.0.1/karpenter@sha256:1a2", "1.14.1")],
)
def test_the_version_is_the_images_or_else_the_labels(image, version):
    assert version_in(image, "1.14.1") == version


@pytest.mark.parametrize(
    ("arguments", "value"), [([], None), (["--enable-zonal-shift"], True), (["-enable-zonal-shift=false"], False)]
)
def test_the_flag(arguments, value):
    assert flag_in(arguments) is value


@pytest.mark.parametrize("reverts", [True, False])
def test_a_run_that_unregisters_at_its_end_never_advises_committing_the_setting(reverts):
    found = snapshot(karpenter=karpenter(manager=Manager("Flux HelmRelease", "karpenter", reverts)))
    assert "commit" in repr(plan_karpenter(found, settings())).lower()
    temporary = plan_karpenter(found, settings(), temporary=True)
    assert "commit" not in repr(temporary).lower()
    assert temporary.snippet == ""
    assert bool(temporary.changes) == (not reverts)
