import json
import mmap
import subprocess
from pathlib import Path

import pytest

from shiftbook.errors import BadInput
from shiftbook.inputs.folders import read_manifests
from shiftbook.inputs.manifests import MAX_BYTES, parse, read_file

MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"day": "2027-01-01", "sign": "="}}
YAML = "# ü\n---\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {day: 2027-01-01, sign: =}\n---\n"
FILE = Path("in.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [YAML, json.dumps({"kind": "List", "items": [MAP]}, indent="\t")])
def test_files_as_people_save_them(text, encoding):
    FILE.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert [manifest.body for manifest in read_manifests([Path()])] == [MAP]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind: A\n b: [", r"in\.yaml, line 2, column 3"),
        ('{"kind": }', r"in\.yaml, line 1, column 10"),
        ("# nothing", "No Kubernetes objects"),
        ("a: " + "[" * 200 + "]" * 200, "nested more than 100"),
        ("a: &a [*a]", "aliases expand"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "aliases expand"),
    ],
    ids=range(6),
)
def test_bad_input_is_named(text, message):
    FILE.write_text(text)
    with pytest.raises(BadInput, match=message):
        read_manifests([FILE])


def test_a_file_past_the_limit_is_refused():
    with FILE.open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(BadInput, match="larger than the limit"):
        read_manifests([FILE])


LIST = json.dumps({"kind": "List", "items": [MAP]}, indent=1) + "\n"
LOG = "==== START logs for container a of pod b/c ====\n{ no JSON\n==== END logs for container a of pod b/c ====\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (LIST.replace('"kind": "ConfigMap"', "oops"), r"in\.yaml, line 42: this is not valid JSON"),
        (LIST[:-20], "Was the file cut short"),
        ("garbage", r"in\.yaml, line 37: this is not valid JSON"),
        ("[" * 99_999, "nested more than 100"),
    ],
    ids=["in the middle", "cut short", "after the end", "deep"],
)
def test_damage_in_a_large_dump_is_found_before_any_object_is_built(monkeypatch, encoding, damage, message):
    monkeypatch.setattr("shiftbook.inputs.manifests.MAX_BYTES", 100)
    whole = f"{LIST}---\n{LIST}{LOG}"
    FILE.write_text(whole, encoding)
    assert [manifest.body for manifest in read_manifests([FILE])] == [MAP, MAP]
    FILE.write_text(whole + damage, encoding)
    with pytest.raises(BadInput, match=message):
        read_manifests([FILE])


def test_a_file_that_does_not_fit_in_memory_is_bad_input():
    with FILE.open("wb") as file:
        file.write(LIST.encode("utf-16"))
        file.truncate(2**30)  # it is mapped, and takes no room on the disk
    limited = f"ulimit -v {3 * 2**19}; exec shiftbook audit --from {FILE}"
    ran = subprocess.run(["sh", "-c", limited], capture_output=True, text=True, check=False)
    assert ran.returncode == 2
    assert ran.stderr.strip() == "There is not enough memory to read in.yaml."


def test_a_large_dump_with_a_byte_order_mark_is_not_copied(monkeypatch):
    monkeypatch.setattr("shiftbook.inputs.manifests.MAX_BYTES", 10)
    Path("dump.json").write_text(LIST, "utf-8-sig")
    source, raw = read_file(Path("dump.json"))
    assert isinstance(raw, mmap.mmap)
    assert parse(raw, source) == parse(LIST.encode(), source)
