"""Checks that this machine can run the team's own steps."""

from shiftbook.doctor.check import CheckedMachine, DoctorCheck


def checks(here: CheckedMachine) -> list[DoctorCheck]:
    return []
