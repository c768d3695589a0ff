import json
from pathlib import Path

import pytest

from shiftbook.errors import BadInput
from shiftbook.inputs.folders import read_manifests
from shiftbook.inputs.manifests import MAX_BYTES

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
