"""A step either stops at its first failure or carries on, and its outcome is recorded both ways."""

import pytest

from shiftbook.changes.engine import _batches
from shiftbook.changes.registration import RegisterCluster, RegisterLoadBalancer
from shiftbook.changes.workloads import Scale
from shiftbook.errors import Displaced, Exit, NotFound
from shiftbook.model.kube import Ref
from shiftbook.runtime.applying import apply_step
from shiftbook.runtime.plan import Step
from shiftbook.runtime.run import Run
from shiftbook.settings import load_settings
from support.holds import pinned, replicas


def scale(name, before):
    return Scale(workload=Ref("Deployment", "shop", name), before=before, after=before + 1)


# The third change has the second's target, so it is in a later batch.
STEP = Step(name="Add pods", changes=[scale("missing", 1), scale("plain", 1), scale("plain", 2)])


@pytest.fixture
def run(bench):
    pinned(bench, "plain")
    run = Run("drill", load_settings())
    run.connect().check_identity()
    run.acquire_lock()
    yield run
    run.release_lock()


def test_a_step_that_stops_begins_no_later_batch(bench, run):
    with pytest.raises(NotFound):
        apply_step(run, run.journal("drill"), STEP, on_failure="stop")
    assert replicas(bench) == 2
    assert [outcome.status for outcome in run.result.steps] == ["failed"]


def test_a_step_that_continues_applies_the_rest_and_names_what_failed(bench, run):
    done = apply_step(run, run.journal("drill"), STEP, on_failure="continue")
    assert done == ["Scale shop/plain from 1 to 2.", "Scale shop/plain from 2 to 3."]
    assert replicas(bench) == 3
    assert [outcome.status for outcome in run.result.steps] == ["failed"]
    assert run.result.exit_code == Exit.REFUSED
    assert run.result.problems[0].startswith("Not done: Scale shop/missing")


def test_a_lost_lock_stops_even_a_step_that_continues(bench, run):
    engine = run.journal("drill")
    run.release_lock()
    with pytest.raises(Displaced):
        apply_step(run, engine, STEP, on_failure="continue")
    assert replicas(bench) == 1
    assert [outcome.status for outcome in run.result.steps] == ["failed"]


def test_load_balancers_are_registered_together_and_apart_from_the_cluster():
    changes = [RegisterCluster(name="shop"), *(RegisterLoadBalancer(name=name, arn=name) for name in "ab")]
    assert list(_batches(changes)) == [slice(0, 1), slice(1, 3)]
