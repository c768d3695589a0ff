"""Prefect tasks for your own flows. docs/python.md describes them."""

from shiftbook.tasks.reading import audit, forecast, history, status, take_snapshot
from shiftbook.tasks.writing import (
    drill,
    end_incident,
    extend_incident,
    fence_incident,
    rebalance,
    recover,
    start_incident,
)

__all__ = [
    "audit",
    "drill",
    "end_incident",
    "extend_incident",
    "fence_incident",
    "forecast",
    "history",
    "rebalance",
    "recover",
    "start_incident",
    "status",
    "take_snapshot",
]
