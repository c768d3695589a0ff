"""The `sandbox` commands."""

from __future__ import annotations

import logging
import os
import shlex
import shutil
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.errors import BadInput, Refused
from shiftbook.runtime.console import report, tell
from shiftbook.runtime.interrupts import interruptible_once
from shiftbook.text import plural

if TYPE_CHECKING:
    from shiftbook.sandbox.handle import Sandbox, SandboxSpec

log = logging.getLogger(__name__)

SandboxPaths = Annotated[
    list[Path] | None,
    Parameter(
        name="--from",
        help="A snapshot or kubectl dump to copy, or manifests to load: files, folders or -. Default: the demo's.",
        consume_multiple=True,
        allow_leading_hyphen=False,
    ),
]
_OWN_SETTINGS = {"workloads", "hold", "audit", "rebalance"}  # these name no account, address or alarm


def up(
    *,
    paths: SandboxPaths = None,
    zones: Annotated[Literal[2, 3], Parameter(help="Each has three nodes. Default: 3. A copy has its own.")] = 3,
    target: Target = FROM_SETTINGS,
) -> None:
    """Start a sandbox, and print the lines that point a shell at it: eval "$(shiftbook sandbox up)"."""
    from shiftbook.deployments.local import LocalServer
    from shiftbook.orchestration.password import read_password
    from shiftbook.settings import home

    spec, sandbox = sandbox_spec(paths, zones, target, attached=False), _in_background()
    if sandbox.running:
        raise Refused("A sandbox is already running. Stop it with `shiftbook sandbox down`.")
    try:
        with interruptible_once():
            start_sandbox(sandbox, spec)
    except BaseException:
        sandbox.stop()
        raise

    programs = Path(spec.programs)
    prefect = {"PREFECT_API_URL": LocalServer(home()).api, "PREFECT_API_AUTH_STRING": read_password(home())}
    ours = sandbox.environment({}) | prefect
    wanted = sandbox.environment(dict(os.environ)) | ours
    if not shutil.which("kubectl") and (programs / "kubectl").exists():
        wanted["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), str(programs)])
    for name in sorted(os.environ.keys() - wanted.keys()):
        print(f"unset {shlex.quote(name)}")
    for name, value in wanted.items():
        if name in ours or value != os.environ.get(name):
            print(f"export {name}={shlex.quote(value)}")
    log.info("The sandbox is up. Stop it with: shiftbook sandbox down")


def fail_zone(
    zone: Annotated[str, Parameter(help="By name or id.")],
    /,
    *,
    gray: Annotated[bool, Parameter(help="Keep its nodes Ready, and let only AWS's metrics show it.")] = False,
    format: Format = "text",
) -> None:
    """Kill a zone outright, which a shift never does, and count what the real scheduler makes of it."""
    from shiftbook.cli.sandbox_report import describe_failure
    from shiftbook.render.document import Code, Styled
    from shiftbook.sandbox import settling

    sandbox = _running()
    if gray:
        found = settling.turn_gray(sandbox, zone)
        said = Styled(f"{found} now fails a fifth of what goes through a load balancer or a NAT gateway.")
        report({"schema": 1, "zone": found, "gray": True}, [said, Code("shiftbook status")], format == "json")
        return
    log.info("Failing the zone, and waiting for the cluster to settle.")
    failure = settling.fail_zone(sandbox, zone)
    report(failure, describe_failure(failure), format == "json")


def heal() -> None:
    """Bring the failed zone back."""
    from shiftbook.sandbox import settling

    zone = settling.heal(_running())
    tell(f"{zone} is back. To spread the pods again: shiftbook rebalance" if zone else "No zone had failed.")


def down() -> None:
    """Stop the sandbox and delete its cluster. Its Prefect runs are kept."""
    sandbox = _in_background()
    was_running = sandbox.running
    sandbox.stop()
    tell("The sandbox is gone. Shells that used it still point at it." if was_running else "No sandbox was running.")


def _in_background() -> Sandbox:
    from shiftbook.sandbox.handle import Sandbox
    from shiftbook.settings import home

    return Sandbox(home() / "sandbox")


def _running() -> Sandbox:
    if not ((sandbox := _in_background()).running and (sandbox.folder / "started.json").exists()):
        raise Refused("No sandbox is up. Start one with: shiftbook sandbox up")
    return sandbox


def sandbox_spec(paths: list[Path] | None, zones: int, target: Target, attached: bool) -> SandboxSpec:
    import tomli_w

    from shiftbook.sandbox.copy.original import read_input
    from shiftbook.sandbox.handle import SandboxSpec, require_extra
    from shiftbook.sandbox.loading import packaged
    from shiftbook.sandbox.programs import find_programs
    from shiftbook.settings import home

    require_extra()
    if os.environ.get("SHIFTBOOK_CONFIG") == str(home() / "sandbox" / "shiftbook.toml"):
        del os.environ["SHIFTBOOK_CONFIG"]  # left in this shell by an earlier sandbox
    settings = target.settings()
    original, manifests = read_input(paths or [packaged("demo.yaml"), packaged("demo-load.yaml")])
    own = settings.model_dump(include=_OWN_SETTINGS, exclude_unset=True, exclude_none=True) if original else {}
    programs, prefect_home = str(find_programs(settings.sandbox.programs)), None if attached else str(home())
    karpenter = str(settings.sandbox.karpenter.expanduser().absolute()) if settings.sandbox.karpenter else ""
    if karpenter and not shutil.which(karpenter):
        raise BadInput(f"Setting sandbox.karpenter: {karpenter} is not a program that can be run.")
    return SandboxSpec(programs, zones, manifests, prefect_home, attached, original, tomli_w.dumps(own), karpenter)


def start_sandbox(sandbox: Sandbox, spec: SandboxSpec) -> None:
    sandbox.start(spec)
    log.info("Starting a Kubernetes control plane, stand-ins for AWS, and Prefect, all on this machine.")
    if original := spec.original:
        kinds = Counter(body["kind"] for body in original.objects)
        log.info("Copying %s and %s.", plural(kinds["Node"], "node"), plural(kinds["Pod"], "pod"))
    sandbox.wait()
    for note in sandbox.started.notes:
        log.warning("%s", note)
