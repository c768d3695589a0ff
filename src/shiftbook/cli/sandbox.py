"""The demo, and a sandbox to try commands in."""

from __future__ import annotations

import logging
import os
import shlex
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from shiftbook import flags
from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.cli.run_flow import flow_result
from shiftbook.errors import BadInput, Exit, Refused
from shiftbook.runtime.console import report, show, tell
from shiftbook.runtime.interrupts import interruptible_once
from shiftbook.text import plural

if TYPE_CHECKING:
    from shiftbook.sandbox.handle import Sandbox, SandboxSpec

log = logging.getLogger(__name__)

Paths = Annotated[
    list[Path] | None,
    Parameter(
        name="--from",
        help="A snapshot or kubectl dump to copy, or manifests to load: files, folders or -. Default: the demo's.",
        consume_multiple=True,
        allow_leading_hyphen=False,
    ),
]
_OWN_SETTINGS = {"workloads", "hold", "audit", "rebalance"}  # these name no account, address or alarm


def demo(
    *,
    paths: Paths = None,
    zone: Annotated[str | None, Parameter(help="The zone to lose. Default: the first.")] = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Run the whole lifecycle in a sandbox. It needs no AWS account.

    With --from, it then fails the zone outright and runs the incident, on a copy of your cluster.
    """
    from shiftbook.deployments.local import LocalServer
    from shiftbook.model.aws import find_zone
    from shiftbook.sandbox.handle import Sandbox
    from shiftbook.settings import home

    spec = _spec(paths, 3, target, attached=True)
    with interruptible_once(), ExitStack() as stack:
        sandbox = Sandbox(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shiftbook-")), "sandbox"))
        stack.enter_context(LocalServer(home()).in_use())
        stack.callback(sandbox.stop)
        _start(sandbox, spec)
        zones = sandbox.started.zones
        lost = (find_zone(zones, zone) if zone else zones[0]).name
        stack.enter_context(_environment(sandbox.environment(dict(os.environ)) | {"SHIFTBOOK_HOME": str(home())}))
        stack.enter_context(chdir(sandbox.folder))  # away from any .env that is meant for a real cluster
        outage = bool(paths) and not dry_run
        given = {"zone": lost, "keep": outage, "hold": True, "dry_run": dry_run, "yes": yes}
        result = flow_result("lifecycle", FROM_SETTINGS, format, True, **given)
        code = result.exit_code
        if outage and all(approval.approved for approval in result.approvals):
            code = max(code, _rehearse_outage(sandbox, lost, yes, onboarded=result.drill is not None))
    local = " --local" if "PREFECT_API_URL" in os.environ else ""
    tell(f"\nThe sandbox is gone. To see this run in Prefect: shiftbook ui{local}")
    if result.report:
        tell(f"Open the drill's report: {Path(result.report).as_uri()}", "bold")
    return code


def _rehearse_outage(sandbox: Sandbox, zone: str, yes: bool, onboarded: bool) -> Exit:
    from shiftbook.cli.sandbox_report import describe_failure
    from shiftbook.sandbox import settling

    def flow(name: str, **parameters: Any) -> Exit:
        with redirect_stdout(sys.stderr):  # stdout has the drill's result, which may be JSON
            return flow_result(name, FROM_SETTINGS, "text", True, yes=yes, **parameters).exit_code

    # A drill that was refused has onboarded nothing, and a real outage would not ask.
    if not onboarded and (code := flow("onboard")) != Exit.FINE:
        return code
    log.info("Failing %s outright, which a shift never does.", zone)
    show(describe_failure(settling.fail_zone(sandbox, zone)))
    if (code := flow("incident_start", zone=zone, reason="a rehearsal", now=True)) == Exit.REFUSED:
        return code
    log.info("Bringing %s back.", zone)
    settling.heal(sandbox)
    return max(code, flow("incident_end", rebalance=True))


def up(
    *,
    paths: Paths = None,
    zones: Annotated[Literal[2, 3], Parameter(help="Each has three nodes. Default: 3. A copy has its own.")] = 3,
    target: Target = FROM_SETTINGS,
) -> None:
    """Start a sandbox, and print the lines that point a shell at it: eval "$(shiftbook sandbox up)"."""
    from shiftbook.deployments.local import LocalServer
    from shiftbook.orchestration.password import read_password
    from shiftbook.settings import home

    spec, sandbox = _spec(paths, zones, target, attached=False), _in_background()
    if sandbox.running:
        raise Refused("A sandbox is already running. Stop it with `shiftbook sandbox down`.")
    try:
        with interruptible_once():
            _start(sandbox, spec)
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


def _spec(paths: list[Path] | None, zones: int, target: Target, attached: bool) -> SandboxSpec:
    from shiftbook.sandbox.copy.original import read_input
    from shiftbook.sandbox.handle import SandboxSpec, require_extra
    from shiftbook.sandbox.programs import find_programs
    from shiftbook.settings import home
    from shiftbook.settings.writing import assignments

    require_extra()
    if os.environ.get("SHIFTBOOK_CONFIG") == str(home() / "sandbox" / "shiftbook.toml"):
        del os.environ["SHIFTBOOK_CONFIG"]  # left in this shell by an earlier sandbox
    settings = target.settings()
    original, manifests = read_input(paths) if paths else (None, None)
    own = settings.model_dump(include=_OWN_SETTINGS, exclude_unset=True, exclude_none=True) if original else {}
    programs, prefect_home = str(find_programs(settings.sandbox.programs)), None if attached else str(home())
    karpenter = str(settings.sandbox.karpenter.expanduser().absolute()) if settings.sandbox.karpenter else ""
    if karpenter and not shutil.which(karpenter):
        raise BadInput(f"Setting sandbox.karpenter: {karpenter} is not a program that can be run.")
    return SandboxSpec(
        programs, zones, manifests, prefect_home, attached, original, "\n".join(assignments(own)), karpenter
    )


def _start(sandbox: Sandbox, spec: SandboxSpec) -> None:
    sandbox.start(spec)
    log.info("Starting a Kubernetes control plane, stand-ins for AWS, and Prefect, all on this machine.")
    if original := spec.original:
        kinds = Counter(body["kind"] for body in original.objects)
        log.info("Copying %s and %s.", plural(kinds["Node"], "node"), plural(kinds["Pod"], "pod"))
    sandbox.wait()
    for note in sandbox.started.notes:
        log.warning("%s", note)


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
