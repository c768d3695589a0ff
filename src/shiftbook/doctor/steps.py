"""Checks that this machine can run the team's own steps. It never runs one."""

from collections.abc import Iterator

from shiftbook.changes.steps import unusable_programs
from shiftbook.doctor.check import CheckedMachine, DoctorCheck, verdict
from shiftbook.doctor.report import Line

_FIX = "Install the program, or correct the step. A path is relative to the settings file, and a bare name uses PATH."


def checks(here: CheckedMachine) -> list[DoctorCheck]:
    # Both roles check every step, since either may have to undo what the other left.
    return [DoctorCheck("Steps", _programs_exist)] if here.shifts and here.settings.steps else []


def _programs_exist(here: CheckedMachine) -> Iterator[Line]:
    for step in here.settings.steps:
        found = f"Found {' and '.join(step.programs)}. The step was not run."
        yield verdict(f"Step: {step.name}", unusable_programs(step), _FIX, found)
