"""Drill some zones in turn, between steps of your own.

python examples/game_day.py eu-west-1a eu-west-1b
"""

import sys

import boto3
from prefect import flow, task

from shiftbook.tasks import drill


@task(log_prints=True)
def announce(text: str) -> None:
    print(text)  # or start a load test, or post to your chat


@flow
def game_day(zones: list[str], duration: str = "10m") -> None:
    session = boto3.Session()  # or, with prefect-aws, AwsCredentials.load("prod").get_boto3_session()
    announce("The game day begins.")
    try:
        for zone in zones:
            # Without yes=True, each drill pauses the flow for an approval.
            result = drill(zone=zone, duration=duration, yes=True, reason="game day", session=session)
            announce(f"{zone}: {result.headline} {result.report}")
            if result.exit_code:
                raise RuntimeError(result.message)
    finally:
        announce("The game day is over.")


if __name__ == "__main__":
    game_day(sys.argv[1:])
