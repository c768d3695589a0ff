"""The stores for the records of drills and incidents: a folder, or an S3 prefix."""

from __future__ import annotations

import os
from functools import cached_property
from mimetypes import guess_type
from pathlib import Path
from typing import TYPE_CHECKING

from shiftbook.errors import ApiError, BadInput
from shiftbook.settings import Settings, home

if TYPE_CHECKING:
    from shiftbook.clients.aws import Aws

_MAX_BYTES = 2**27  # of one record
_MOUNTS = Path("/proc/self/mountinfo")


def _within_the_limit(record: bytes) -> bytes:
    if len(record) > _MAX_BYTES:
        raise BadInput(f"it is larger than the limit of {_MAX_BYTES // 2**20} MiB")
    return record


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path.expanduser().absolute()

    def put(self, name: str, text: str) -> str:
        path = self._path / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            (draft := path.with_name(f".{path.name}.part")).write_text(text, encoding="utf-8")
            return str(draft.replace(path))
        except OSError as error:
            raise ApiError(f"Cannot write {path}: {error.strerror}.") from None

    def names(self, prefix: str, endings: tuple[str, ...] = (".json",)) -> list[str]:
        found = (path for path in (self._path / prefix).rglob("[!.]*") if path.name.endswith(endings))
        return sorted(path.relative_to(self._path).as_posix() for path in found)

    def get(self, name: str) -> bytes:
        try:
            with (self._path / name).open("rb") as file:
                return _within_the_limit(file.read(_MAX_BYTES + 1))
        except OSError as error:
            raise ApiError(f"Cannot read {self._path / name}: {error.strerror}.") from None

    def check(self, prefix: str) -> str:
        """Returns a sentence on how far the folder is known to work. Raises if it cannot be written."""
        nearest = next(path for path in (self._path / prefix / "any").parents if os.path.lexists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise ApiError(f"Cannot write in {nearest}.")
        return f"{self} can be written."

    def address(self, name: str) -> str:
        return str(self._path / name)

    def __str__(self) -> str:
        return str(self._path)

    @property
    def goes_with_the_pod(self) -> bool:
        """Returns whether the folder is on a container's disk, in memory or in an emptyDir. Use it in a pod."""
        path, mounts = self._path.resolve(), list[tuple[int, int, bool]]()
        for line in _MOUNTS.read_text(encoding="utf-8", errors="replace").splitlines():
            fields, _, details = line.partition(" - ")
            source, point = fields.split()[3:5]
            is_temporary = point == "/" or "kubernetes.io~empty-dir" in source or details.startswith("tmpfs ")
            mounts += [(len(point), len(mounts), is_temporary)] if path.is_relative_to(point) else []
        return max(mounts)[2] if mounts else True


class Bucket:
    def __init__(self, address: str, settings: Settings, aws: Aws | None) -> None:
        self._bucket, _, prefix = address.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self._settings, self._given = settings, aws

    @cached_property
    def _aws(self) -> Aws:
        from shiftbook.clients.aws import Aws  # slow to import, and a folder needs none of it

        return self._given or Aws.of(self._settings)

    def put(self, name: str, text: str) -> str:
        kind = f"{guess_type(name)[0] or 'text/plain'}; charset=utf-8"
        self._aws.s3.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=text.encode(), ContentType=kind)
        return self.address(name)

    def address(self, name: str) -> str:
        return f"{self}{name}"

    def names(self, prefix: str, endings: tuple[str, ...] = (".json",)) -> list[str]:
        paginator = self._aws.s3.get_paginator("list_objects_v2")
        pages = paginator.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix)
        keys = (found["Key"].removeprefix(self._prefix) for page in pages for found in page.get("Contents", []))
        return sorted(key for key in keys if key.endswith(endings))

    def get(self, name: str) -> bytes:
        body = self._aws.s3.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"]
        return _within_the_limit(body.read(_MAX_BYTES + 1))

    def check(self, prefix: str) -> str:
        self._aws.s3.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix + prefix, MaxKeys=1)
        return f"{self} can be listed. Nothing was written: the IAM line covers that."

    def __str__(self) -> str:
        return f"s3://{self._bucket}/{self._prefix}"


def local_store() -> Folder:
    return Folder(home() / "records")


def store_for(settings: Settings, aws: Aws | None = None) -> Folder | Bucket:
    if not settings.records:
        return local_store()
    in_s3 = settings.records.startswith("s3://")
    return Bucket(settings.records, settings, aws) if in_s3 else Folder(Path(settings.records))


def why_not_durable(settings: Settings) -> str:
    """Returns why records would be lost with this pod. It is empty outside a pod, and for lasting storage."""
    store = store_for(settings)
    if "KUBERNETES_SERVICE_HOST" not in os.environ or not isinstance(store, Folder) or not store.goes_with_the_pod:
        return ""
    return (
        f"Records would be kept in {store}, which is deleted with this pod. "
        "Set `records` in the settings to s3://BUCKET/PREFIX, or to a folder on a persistent volume."
    )
