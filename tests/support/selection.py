"""A pytest plugin that chooses which tests run, in which order, and on how many workers."""

import os
from contextlib import suppress
from pathlib import Path

import pytest

from support.bench import PAUSES

GB = 2**30
_SANDBOX_FIXTURES = {"prefect", "shared_sandbox"}
_MOST_WORKERS = 12  # They share one Prefect server, which runs on SQLite.
_LEFT_OUT = pytest.StashKey[int]()


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the sandbox tests that are not marked smoke")


def is_the_short_run(config):
    """Returns whether the command line neither chooses tests nor asks for more of them."""
    option, everywhere = config.option, (config.rootpath, config.rootpath / "tests")
    given = getattr(option, "file_or_dir", ())  # --help stops the parser before it sets this
    names = [name for name in given if (config.invocation_params.dir / name).resolve() not in everywhere]
    return not (names or option.keyword or getattr(option, "lf", False) or _is_a_long_run(option))


def _is_a_long_run(option):
    return option.all or option.all_faults or option.sequences or option.markexpr


def available_memory():
    """Returns the bytes that are free for use, within a container's limit if there is one."""
    amounts = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, IndexError):
        amounts.append(int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024)
    with suppress(OSError, ValueError):  # The file says "max" if there is no limit.
        amounts.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(amounts)


def count_workers(cores, memory, *, per_core, each_has_a_sandbox):
    """Returns as many workers as the cores can keep busy and the memory can hold, and at least one."""
    shared, each = (1.5 * GB, 1.6 * GB) if each_has_a_sandbox else (3 * GB, 0.5 * GB)
    return max(1, min(cores * per_core, int((memory - shared) / each), _MOST_WORKERS))


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers(config):
    cores = yield
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return cores
    per_core = 3 if _is_a_long_run(config.option) else 1  # A sandbox test waits for two thirds of its time.
    return count_workers(cores, available_memory(), per_core=per_core, each_has_a_sandbox=not is_the_short_run(config))


@pytest.hookimpl(tryfirst=True)  # before -m reads the markers
def pytest_collection_modifyitems(config, items):
    for item in items:
        if _SANDBOX_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.sandbox)
    if is_the_short_run(config):
        _keep_only_the_short_run(config, items)
    items.sort(key=lambda item: [not item.get_closest_marker(name) for name in ("waits", "slow", "sandbox")])


def _keep_only_the_short_run(config, items):
    """One worker runs all the tests that use a shared sandbox, so that only one such sandbox needs memory."""
    kept, left_out = [], []
    for item in items:
        if not item.get_closest_marker("sandbox"):
            kept.append(item)
        elif item.get_closest_marker("smoke"):
            kept.append(item)
            if "shared_sandbox" in item.fixturenames:
                item.add_marker(PAUSES)
        else:
            left_out.append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=left_out)
    config.stash[_LEFT_OUT] = getattr(config, "workeroutput", {})["left_out"] = len(left_out)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    if left_out := getattr(node, "workeroutput", {}).get("left_out"):
        node.config.stash[_LEFT_OUT] = left_out


def pytest_terminal_summary(terminalreporter, config):
    if left_out := config.stash.get(_LEFT_OUT, 0):
        terminalreporter.write_line(f"{left_out} sandbox tests were left out. To run them too, add --all.")
