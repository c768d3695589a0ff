"""Running `shiftbook`: in this process, in a fork of one that has imported everything, or as a user would."""

import gc
import json
import multiprocessing
import multiprocessing.connection
import multiprocessing.forkserver
import os
import runpy
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from shiftbook import cli, clock
from shiftbook.drill import exercises
from shiftbook.drill.shift import ActiveDrill
from support import laptop
from support.waiting import eventually

commands_run = []  # the arguments of each command that the current test has run, as one line


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        return self.out + self.err

    @property
    def steps(self):
        return {step["step"]: step for step in self.json["steps"]}

    @property
    def problems(self):
        return " ".join(self.json["problems"])

    def workload(self, name):
        return next(found for found in self.json["drill"]["workloads"] if found["name"] == name)

    def check(self, name):
        return next(check for check in self.json["drill"]["checks"] if check["name"] == name)


def run_here(capfd, *arguments):
    commands_run.append(" ".join(map(str, arguments)))
    capfd.readouterr()
    code = cli.run(list(map(str, arguments)))
    return Ran(code, *capfd.readouterr())


@contextmanager
def without_prefect():
    """Flows run by their `.fn`, on the plain runtime, and records stay in the outbox. Yields the flows' states."""
    states = []

    def launch(name, local, **parameters):
        from shiftbook.deployments.specs import flow_named
        from shiftbook.orchestration.server import result_in

        states.append(flow_named(name).fn(**parameters))
        return result_in(states[-1])

    with (
        patch("shiftbook.cli.run_flow.launch_flow", launch),
        patch("shiftbook.cli.incident.send_outbox", return_value=False),
        patch("shiftbook.cli.recover.send_outbox", return_value=False),
    ):
        yield states


@contextmanager
def outlasting_the_cordon():
    """A short drill goes on until the cluster has shown its shift and its exercises, however busy the machine is."""
    time_is_up, apply = ActiveDrill.over.fget, exercises._apply

    def apply_in_time(run, drill, changes):
        if 0 < drill.ends < (enough := clock.monotonic() + 1 + len(changes)):
            drill.ends = enough
        return apply(run, drill, changes)

    def over(drill):
        zone, services = drill.plan.zone.name, drill.timeline.endpoints.latest.values()
        serving = any(by_zone.get(zone) and sum(by_zone.values()) > by_zone[zone] for by_zone in services)
        was_ended = drill.ends == 0 or hasattr(drill, "was_ended")
        return was_ended or (time_is_up(drill) and drill.was_cordoned() and not serving)

    with patch.object(ActiveDrill, "over", property(over)), patch.object(exercises, "_apply", apply_in_time):
        yield


class Command:
    """`shiftbook` in a process of its own, as it is installed."""

    def __init__(self, folder, *arguments, **variables):
        commands_run.append(" ".join(map(str, arguments)))
        self._out, self._err = (folder / f"{time.monotonic_ns()}.{name}" for name in ("out", "err"))
        self._out.touch(), self._err.touch()
        reading, writing = os.pipe()
        self._stdin = os.fdopen(writing, "w")
        self._start(list(map(str, arguments)), os.environ | variables, reading)

    def _start(self, arguments, environment, stdin):
        with self._out.open("w") as out, self._err.open("w") as err:
            self._process = subprocess.Popen(
                ["shiftbook", *arguments],
                stdin=stdin,
                stdout=out,
                stderr=err,
                env=environment,
                preexec_fn=_as_from_a_terminal,
            )
        os.close(stdin)

    @property
    def code(self):
        return self._process.poll()

    def send(self, number):
        if self.code is None:
            with suppress(ProcessLookupError):  # it has just ended
                os.kill(self._process.pid, number)

    @property
    def is_asleep(self):
        with suppress(OSError):
            return self.code is None and Path(f"/proc/{self._process.pid}/stat").read_text().split(") ")[1][0] == "T"
        return False

    @property
    def so_far(self):
        return self._err.read_text()

    def wake(self):
        self.send(signal.SIGCONT)
        return self.finish()

    def said(self, text, times=1):
        def has_said():
            ended, so_far = self.code is not None, self._err.read_text()
            assert so_far.count(text) >= times or not ended, so_far + self._out.read_text()
            return so_far.count(text) >= times and so_far

        return eventually(has_said)

    def printed(self, text):
        return eventually(lambda: text in (so_far := self._out.read_text()) and so_far)

    def type(self, line):
        print(line, file=self._stdin, flush=True)

    def finish(self, timeout=120):
        self._stdin.close()
        eventually(lambda: self.code is not None, timeout)
        return Ran(self.code, self._out.read_text(), self._err.read_text())

    def kill(self):
        self.send(signal.SIGKILL)
        self.finish()


class Forked(Command):
    """As real a process, without the seconds that importing takes."""

    def __init__(self, folder, with_prefect, *arguments, **variables):
        self._with_prefect = with_prefect
        super().__init__(folder, *arguments, **variables)

    @property
    def _work(self):
        return partial(_run_shiftbook, self._with_prefect)

    def _start(self, arguments, environment, stdin):
        with multiprocessing.connection.Connection(stdin, writable=False) as pipe:
            given = (self._work, arguments, environment, Path.cwd(), pipe, self._out, self._err)
            self._process = _fork_server().Process(target=_main, args=given)
            self._process.start()

    @property
    def code(self):
        return self._process.exitcode

    def time_is_up(self):
        """Ends a long drill as if its duration had passed, so that a test need not act within a short one."""
        self.send(signal.SIGUSR1)
        return self.finish()


class ForkedPython(Forked):
    """`python` with a script, or with `-m` and a module."""

    def __init__(self, folder, *arguments, **variables):
        super().__init__(folder, None, *arguments, **variables)

    @property
    def _work(self):
        return _run_python


@cache
def _fork_server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["support.preloaded"])
    with patch.dict(os.environ, PYTHONPATH=f"{Path(__file__).parents[1]}{os.pathsep}{os.environ['PYTHONPATH']}"):
        multiprocessing.forkserver.ensure_running()
    return context


def _as_from_a_terminal():
    """A test run in the background would pass on its ignored signals."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def _end_the_drill(*_):
    for drill in (found for found in gc.get_objects() if type(found) is ActiveDrill):
        drill.ends, drill.was_ended = 0, True  # a drill that is still starting sets `ends` again


def _main(work, arguments, environment, folder, stdin, out, err):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    os.dup2(stdin.fileno(), 0)
    os.dup2(os.open(out, os.O_WRONLY), 1)
    os.dup2(os.open(err, os.O_WRONLY), 2)
    _as_from_a_terminal()
    work(arguments)


def _run_python(arguments):
    from prefect.context import refresh_global_settings_context

    refresh_global_settings_context()  # it read the fork server's variables when it was imported
    is_a_module = arguments[0] == "-m"
    sys.argv[:] = arguments[is_a_module:]
    sys.modules.pop(sys.argv[0], None)  # or runpy would warn that it runs a second time
    (runpy.run_module if is_a_module else runpy.run_path)(sys.argv[0], run_name="__main__")


def _run_shiftbook(with_prefect, arguments):
    signal.signal(signal.SIGUSR1, _end_the_drill)
    with ExitStack() as stack:
        stack.enter_context(outlasting_the_cordon())
        laptop.set_up(stack)
        if not with_prefect:
            stack.enter_context(without_prefect())
        sys.exit(cli.run(arguments))


def processes_under(folder):
    """Everything that Shiftbook starts works in a folder of its own."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if int(process.name) != os.getpid() and (process / "cwd").readlink().is_relative_to(folder):
                found.append(process)
        except OSError:
            continue
    return found


def listeners_of(processes):
    """Returns each TCP listener's address, in the kernel's hexadecimal form, and its port."""
    sockets = {str(fd.readlink()) for process in processes for fd in (process / "fd").iterdir() if fd.exists()}
    tables = [table for name in ("tcp", "tcp6") if (table := Path("/proc/net", name)).exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    found = (row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets)
    return {(address, int(port, 16)) for address, port in found}
