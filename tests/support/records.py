"""Drills' records, made from one that a release wrote."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from shiftbook.model.incident import WriteUp
from support.bench import ROOT

STORED = (ROOT / "tests/data/record-v1.json").read_text()  # never edited once released
IDS = {"us-west-2a": "usw2-az2", "us-west-2b": "usw2-az1", "us-west-2c": "usw2-az3"}


def days_ago(days):
    return datetime.now(UTC).replace(microsecond=0) - timedelta(days=days)


def stored_drill(cluster, zone, started, gaps=True, **fields):
    """Its name in a store, and its text."""
    record = json.loads(STORED) | {"cluster": cluster, "started": started.isoformat(), "run": f"{started:%s}"} | fields
    record["drill"]["zone"] = {"name": zone, "id": IDS[zone]}
    if not gaps:
        record["drill"]["workloads"] = [one for one in record["drill"]["workloads"] if one["state"] == "fine"]
    return f"{cluster}/{started:%Y%m%dT%H%M%SZ}-{record['run']}.json", json.dumps(record)


def write_up(zone, shifted, ended):
    nothing = dict.fromkeys(["onset", "launches", "forecast"]) | {"spells": [], "unwatched": [], "to_fix": []}
    return WriteUp(cluster="prod", zone=zone, reason="", who="", shifted=shifted, ended=ended, **nothing)


def keep(name, text):
    (path := Path("kept", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
