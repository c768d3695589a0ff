"""The time from launching `incident start --yes` to ARC receiving the call, against a bare boto3 script's."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import boto3

from shiftbook.sandbox import CLUSTER, CLUSTER_ARN
from shiftbook.sandbox.handle import Sandbox, SandboxSpec
from shiftbook.sandbox.programs import find_programs

ROUNDS = 7
BARE = f"""
import boto3
boto3.client("arc-zonal-shift").start_zonal_shift(
    resourceIdentifier="{CLUSTER_ARN}", awayFrom="usw2-az2", expiresIn="4h", comment="bare"
)
"""
SHIFTBOOK = str(Path(sys.executable).with_name("shiftbook"))
OURS = [SHIFTBOOK, "incident", "start", "--zone", "us-west-2a", "--reason", "a benchmark", "--yes"]


def seconds_to_the_shift(sandbox: Sandbox, command: list[str], **variables: str) -> float:
    launched = time.time()
    subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)
    arrived = next(
        call["at"]
        for call in sandbox.control("calls")
        if call["at"] > launched and call["call"].endswith(":StartZonalShift")
        if call["arguments"]["resourceIdentifier"] == CLUSTER_ARN
    )
    arc = boto3.client("arc-zonal-shift")
    for shift in arc.list_zonal_shifts()["items"]:
        arc.cancel_zonal_shift(zonalShiftId=shift["zonalShiftId"])
    return float(arrived - launched)


def main(folder: Path) -> None:
    sandbox = Sandbox(folder / "sandbox")
    sandbox.start(SandboxSpec(str(find_programs(None)), 3, None, prefect_home=None, attached=True))
    try:
        sandbox.wait()
        sealed = sandbox.environment(dict(os.environ)) | {"SHIFTBOOK_HOME": str(folder)}
        sealed.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled
        os.environ.clear()
        os.environ.update(sealed)
        boto3.client("eks").update_cluster_config(name=CLUSTER, zonalShiftConfig={"enabled": True})
        while not boto3.client("arc-zonal-shift").list_managed_resources()["items"]:
            time.sleep(0.1)
        (balancer,) = boto3.client("elbv2").describe_load_balancers()["LoadBalancers"]
        on = [{"Key": "zonal_shift.config.enabled", "Value": "true"}]
        boto3.client("elbv2").modify_load_balancer_attributes(
            LoadBalancerArn=balancer["LoadBalancerArn"], Attributes=on
        )
        written, opted_out = str(folder / "written.toml"), str(folder / "opted-out.toml")
        for path, variables in ((written, {}), (opted_out, {"SHIFTBOOK_LOAD_BALANCERS": "[]"})):
            subprocess.run(
                [SHIFTBOOK, "init", "--output", path], env=os.environ | variables, capture_output=True, check=True
            )

        cases = {
            "bare boto3": ([sys.executable, "-c", BARE], {}),
            "init's, with no load balancer": (OURS, {"SHIFTBOOK_CONFIG": opted_out}),
            "init's, a load balancer first": (OURS, {"SHIFTBOOK_CONFIG": written}),
        }
        times: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(ROUNDS):
            for name, (command, variables) in cases.items():
                times[name].append(seconds_to_the_shift(sandbox, command, **variables))
    finally:
        sandbox.stop()
    bare = statistics.median(times["bare boto3"])
    for name, taken in times.items():
        print(f"{name:32} {statistics.median(taken):.3f} s  {statistics.median(taken) / bare:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
