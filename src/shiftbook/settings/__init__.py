"""What can be set (`schema`), and where it is read from (`sources`)."""

from shiftbook.settings.schema import AlarmSettings, Settings, Timing, WorkloadSettings
from shiftbook.settings.sources import (
    GivenSettings,
    chosen_by_variable,
    cluster_names,
    home,
    load_settings,
    load_usable_settings,
    resolve_settings,
)

__all__ = [
    "AlarmSettings",
    "GivenSettings",
    "Settings",
    "Timing",
    "WorkloadSettings",
    "chosen_by_variable",
    "cluster_names",
    "home",
    "load_settings",
    "load_usable_settings",
    "resolve_settings",
]
