"""Checks what the deeper drills need."""

from shiftbook.doctor.check import CheckedMachine, DoctorCheck


def checks(here: CheckedMachine) -> list[DoctorCheck]:
    return []
