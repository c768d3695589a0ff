"""Prefect tasks for your own flows. docs/python.md describes them."""

from shiftbook.tasks.reading import audit, forecast, take_snapshot
from shiftbook.tasks.writing import drill, end_incident, rebalance, recover, start_incident

__all__ = ["audit", "drill", "end_incident", "forecast", "rebalance", "recover", "start_incident", "take_snapshot"]
