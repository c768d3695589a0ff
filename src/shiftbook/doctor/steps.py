"""Checks that this machine can run the team's own steps. It never runs one."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from shiftbook.doctor.check import CheckedMachine, DoctorCheck, verdict
from shiftbook.doctor.report import Line

_FIX = "Install the program, or correct the step. A path is relative to the settings file, and a bare name uses PATH."


def checks(here: CheckedMachine) -> list[DoctorCheck]:
    # Both roles check every step, since either may have to undo what the other left.
    return [DoctorCheck("Steps", _programs_exist)] if here.shifts and here.settings.steps else []


def _programs_exist(here: CheckedMachine) -> Iterator[Line]:
    for step in here.settings.steps:
        programs = dict.fromkeys(command[0] for command in (step.run, step.undo) if command)
        problems = filter(None, (_why_unusable(program, step.file.parent) for program in programs))
        found = f"Found {' and '.join(programs)}. The step was not run."
        yield verdict(f"Step: {step.name}", problems, _FIX, found)


def _why_unusable(program: str, folder: Path) -> str:
    if "/" not in program:
        if shutil.which(program):
            return ""
        beside = f" For the file beside the settings, write ./{program}." if (folder / program).is_file() else ""
        return f"{program} is not on PATH.{beside}"
    if shutil.which(path := folder / program):
        return ""
    return f"{path} is not an executable file." if path.exists() else f"{path} does not exist."
