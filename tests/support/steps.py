"""Steps that write down what they were told."""

import json
import sys
from pathlib import Path

from support.waiting import eventually

_PROGRAM = """
import json, os, pathlib, sys, time
told = {name[15:].lower(): value for name, value in os.environ.items() if name.startswith("SHIFTBOOK_STEP_")}
what = f"{sys.argv[1]} {told['name']}"
earlier = map(json.loads, open("calls.jsonl")) if os.path.exists("calls.jsonl") else ()
beside = [call["what"] for call in earlier if os.path.exists(f"/proc/{call['pid']}/cwd")]
with open("calls.jsonl", "a") as calls:
    print(json.dumps(told | {"what": what, "pid": os.getpid(), "beside": beside}), file=calls)
print(f"<b>{told['name']}</b> left {told['zone']}", flush=True)
while pathlib.Path(f"block {what}").exists():
    time.sleep(0.05)
if pathlib.Path(f"fail {what}").exists():
    sys.exit("no luck")
"""


class Steps:
    """The program is beside the settings. The files `block run NAME` and `fail undo NAME` make it do so."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "step").write_text(f"#!{sys.executable}{_PROGRAM}")
        (folder / "step").chmod(0o755)

    def entry(self, name, *during, **more):
        return {"name": name, "during": during, "run": ["./step", "run"], "undo": ["./step", "undo"], **more}

    def make_it(self, behaviour):
        (switch := self.folder / behaviour).touch()
        return switch.unlink

    @property
    def calls(self):
        path = self.folder / "calls.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    @property
    def order(self):
        return [call["what"] for call in self.calls]

    def wait_for(self, what):
        return eventually(lambda: next((call for call in self.calls if call["what"] == what), None))


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
