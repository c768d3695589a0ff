"""A drill's power interruption, from its own question until the zone's nodes are back."""

import logging
from contextlib import suppress

from msgspec.structs import replace

from shiftbook import clock
from shiftbook.drill.depth_plan import power_question
from shiftbook.drill.plan import DrillPlan
from shiftbook.drill.shift import ActiveDrill, moment_of
from shiftbook.durations import format_duration
from shiftbook.errors import Exit, ShiftbookError, TimedOut
from shiftbook.measure.runbook import TICK
from shiftbook.runtime.applying import apply_step
from shiftbook.runtime.approval import authorize
from shiftbook.runtime.run import Run
from shiftbook.waiting import wait_until

log = logging.getLogger(__name__)


def ask_about_power(run: Run, plan: DrillPlan) -> None:
    """Asks a second question before a power interruption. `drill.approval = false` does not answer it."""
    if not plan.power:
        return
    unattended, run.unattended = run.unattended, False
    authorize(run, power_question(run.clients.name, replace(plan.power, snippet=""), plan.expected), None, None)
    run.unattended = unattended


def cut_power(run: Run, drill: ActiveDrill) -> None:
    """Has FIS stop the zone's instances, and then waits as long as people would take to shift."""
    if not drill.plan.power:
        return
    timeline, delay = drill.timeline, run.settings.power.shift_after
    drill.stop_conditions.check()
    timeline.power_cut = asked = clock.monotonic()  # now, since users may notice before FIS reports it
    if timeline.errors:
        timeline.errors.note_start(clock.now())
    try:
        shown_already = replace(drill.plan.power, snippet="")
        apply_step(run, drill.engine, shown_already, check=drill.stop_conditions.raise_trouble)
        timeline.power = run.step("Read the experiment", lambda: drill.engine.interruptions[0].read(run.clients))
    except BaseException:
        timeline.power_cut = None  # nothing is known to have been tested
        raise
    if cut_at := timeline.power.cut_at:
        timeline.power_cut = moment_of(cut_at, asked)
    log.info("FIS is stopping the instances in %s. The shift follows in %s.", drill.plan.zone, format_duration(delay))
    left = timeline.power_cut + delay - clock.monotonic()
    run.step("Wait before the shift", lambda: drill.keep_shifted(seconds=left), retry=False)


def restore_power(run: Run, drill: ActiveDrill) -> None:
    """Stops the experiment, and keeps the shift on until the zone's nodes are Ready or gone."""
    if not drill.plan.power:
        return
    timeline, zone = drill.timeline, drill.plan.zone.name

    def still_down() -> str:
        run.interrupts.check()
        drill.stop_conditions.check()
        drill.log_progress()
        return drill.nodes_without_power()

    def restore_and_wait() -> None:
        (interruption,) = drill.engine.interruptions
        with suppress(ShiftbookError):  # the last poll's answer will do
            timeline.power = interruption.read(run.clients)
        timeline.power_restored = timeline.power_restored or clock.monotonic()
        drill.engine.restore_power()
        try:
            wait_until(f"the nodes in {zone} to return", still_down, run.settings.timing.zone_timeout, TICK)
        except TimedOut as error:
            run.result.note_problem(Exit.NOT_RESTORED, f"{error} Check their instances in EC2.")

    run.step("Restore the power", restore_and_wait, retry=False)
