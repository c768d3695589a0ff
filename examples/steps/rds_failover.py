#!/usr/bin/env python3
"""A step that moves an Aurora cluster's writer out of the zone, and back. It needs boto3.

[[steps]]
name = "orders database"
during = ["incident", "drill"]
run = ["./rds_failover.py", "leave", "orders"]
undo = ["./rds_failover.py", "return", "orders"]
timeout = "5m"

The run's role needs rds:DescribeDBClusters, rds:DescribeDBInstances and rds:FailoverDBCluster.
"""

import argparse
import os
import sys
import time

import boto3
from botocore.exceptions import BotoCoreError, ClientError

POLL = 5  # seconds
JOURNAL_DELAY = 2  # seconds. Shiftbook journals what a step has printed about once a second
UNCHANGED = "(no failover)"  # no instance can have this name


class Database:
    def __init__(self, name: str) -> None:
        self.name, self.rds = name, boto3.client("rds")  # Shiftbook passes on its own credentials and Region

    def members(self) -> list[str]:
        """Returns the writer, and then the readers in the order in which RDS would promote them."""
        (cluster,) = self.rds.describe_db_clusters(DBClusterIdentifier=self.name)["DBClusters"]
        members = sorted(cluster["DBClusterMembers"], key=lambda m: (not m["IsClusterWriter"], m["PromotionTier"]))
        if not members or not members[0]["IsClusterWriter"]:
            sys.exit(f"{self.name} has no writer now. RDS may be failing it over by itself.")
        return [member["DBInstanceIdentifier"] for member in members]

    def zone_and_status(self, instance: str) -> tuple[str, str]:
        (found,) = self.rds.describe_db_instances(DBInstanceIdentifier=instance)["DBInstances"]
        return found["AvailabilityZone"], found["DBInstanceStatus"]

    def promote(self, instance: str) -> None:
        self.rds.failover_db_cluster(DBClusterIdentifier=self.name, TargetDBInstanceIdentifier=instance)
        while not self.is_writer(instance):  # the step's timeout ends this wait
            time.sleep(POLL)
        say(f"The writer of {self.name} is now {instance}.")

    def is_writer(self, instance: str) -> bool:
        (cluster,) = self.rds.describe_db_clusters(DBClusterIdentifier=self.name)["DBClusters"]
        return any(m["IsClusterWriter"] and m["DBInstanceIdentifier"] == instance for m in cluster["DBClusterMembers"])


def say(text: str) -> None:
    print(text, file=sys.stderr)  # stdout is for the undo


def leave(database: Database, zone: str, recorded: str) -> None:
    """`recorded` is what an earlier try printed. If this try changes nothing, the undo must still get that."""
    writer, *readers = database.members()
    if database.zone_and_status(writer)[0] != zone:
        print(recorded or UNCHANGED)
        return say(f"The writer of {database.name} is not in {zone}, so nothing was changed.")
    for reader in readers:
        its_zone, status = database.zone_and_status(reader)
        if its_zone != zone and status == "available":
            print(writer, flush=True)  # first, so that the undo gets it even if Shiftbook is killed
            time.sleep(JOURNAL_DELAY)
            return database.promote(reader)
    print(recorded or UNCHANGED)
    sys.exit(f"{database.name} has no available reader outside {zone}.")


def go_back(database: Database, zone: str, former_writer: str) -> None:
    members = database.members()
    if former_writer == UNCHANGED or (not former_writer and database.zone_and_status(members[0])[0] == zone):
        say(f"The step did not fail {database.name} over, so its writer stays {members[0]}.")
    elif not former_writer:
        sys.exit(
            f"No former writer of {database.name} was recorded, and its writer {members[0]} is outside {zone}. "
            "Move the writer back by hand, or keep it with `shiftbook recover --abandon`."
        )
    elif former_writer not in members:  # the text comes from the journal, so check it
        sys.exit(f"The recorded writer is not an instance of {database.name}.")
    elif former_writer != members[0]:
        database.promote(former_writer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Move an Aurora cluster's writer out of a zone, or back.")
    parser.add_argument("action", choices=["leave", "return"])
    parser.add_argument("cluster")
    arguments = parser.parse_args()
    act = leave if arguments.action == "leave" else go_back
    try:
        act(Database(arguments.cluster), os.environ["SHIFTBOOK_STEP_ZONE"], os.environ["SHIFTBOOK_STEP_OUTPUT"])
    except (BotoCoreError, ClientError) as error:
        sys.exit(str(error))
