"""Runs a build of Karpenter's AWS `kwok` variant, which makes Node objects, in place of the stand-in."""

import os
import subprocess
from pathlib import Path

from shiftbook.deployments.loopback import free_ports
from shiftbook.sandbox import ACCESS_KEY, CLUSTER, REGION
from shiftbook.sandbox.cluster.controller import follows_shifts, is_controller
from shiftbook.sandbox.cluster.world import World, is_ready


class KarpenterProgram:
    def __init__(self, program: Path, folder: Path, aws_url: str) -> None:
        """Prepares to run it. `folder` has the control plane's kubeconfig, and gets the log."""
        self._program, self._folder, self._aws_url = program, folder, aws_url
        self._process: subprocess.Popen[bytes] | None = None
        self._follows: bool | None = None

    def follow_its_pods(self, world: World) -> None:
        """Runs the program while one of the Deployment's pods is Ready, and with that pod's setting."""
        pods = [pod for pod in world.all("pods") if is_controller(pod) and is_ready(pod)]
        if (follows := all(map(follows_shifts, pods)) if pods else None) != self._follows:
            self.stop()
            self._follows = follows
            if follows is not None:
                self.start(follows)

    def start(self, follows_shifts: bool) -> None:
        metrics, health = free_ports(2)
        # Nothing of the user's environment: with these, it asks only the sandbox, and no metadata address.
        variables = {
            "KUBECONFIG": str(self._folder.absolute() / "kubeconfig"),
            "AWS_ENDPOINT_URL": self._aws_url,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": ACCESS_KEY,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "CLUSTER_NAME": CLUSTER,
            "SYSTEM_NAMESPACE": "kube-system",
            "ENABLE_ZONAL_SHIFT": str(follows_shifts).lower(),
            "DISABLE_LEADER_ELECTION": "true",
            "DISABLE_DRY_RUN": "true",
            "METRICS_PORT": str(metrics),
            "HEALTH_PROBE_PORT": str(health),
        }
        with (self._folder / "karpenter.log").open("a") as log:
            self._process = subprocess.Popen(
                [self._program], env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    @property
    def problem(self) -> str:
        code = self._process and self._process.poll()
        return (
            f"{self._program} exited with {code}. Its log is {self._folder.absolute()}/karpenter.log."
            if code and code > 0
            else ""
        )
