"""What a power interruption would hit, and what would forbid one."""

from msgspec import Struct


class PowerTargets(Struct):
    """Of every zone, since the plan chooses the zone."""
