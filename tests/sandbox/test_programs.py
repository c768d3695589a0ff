import hashlib
import io
import tarfile

import pytest

from shiftbook.errors import BadInput, Refused
from shiftbook.sandbox.programs import NEEDED, Package, fetch, find_programs


def test_a_package_is_unpacked_only_if_its_checksum_matches(tmp_path):
    archive, folder = tmp_path / "tool-1-0.tar.bz2", tmp_path / "cache"
    folder.mkdir()
    with tarfile.open(archive, "w:bz2") as tar:
        tar.addfile(tarfile.TarInfo("bin/tool"), io.BytesIO())
    with pytest.raises(Refused, match="checksum"):
        fetch(Package(archive.name, "0" * 64, ("tool",)), tmp_path.as_uri(), folder)
    assert list(folder.iterdir()) == []
    fetch(Package(archive.name, hashlib.sha256(archive.read_bytes()).hexdigest(), ("tool",)), tmp_path.as_uri(), folder)
    assert [path.name for path in folder.iterdir()] == ["tool"]


def test_installed_programs_are_used_if_all_are_there(tmp_path):
    for name in NEEDED[1:]:
        (tmp_path / name).touch(mode=0o755)
    with pytest.raises(BadInput, match="has no etcd"):
        find_programs(tmp_path)
    (tmp_path / "etcd").touch(mode=0o755)
    assert find_programs(tmp_path) == tmp_path
