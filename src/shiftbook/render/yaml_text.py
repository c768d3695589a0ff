"""Manifests and patches as YAML."""

from collections.abc import Iterable

import yaml

from shiftbook.render.document import printable


class NoAliasDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def to_yaml(body: object, comments: Iterable[str] = ()) -> str:
    header = "".join(f"# {' '.join(printable(comment).split())}\n" for comment in comments)
    return header + yaml.dump(body, Dumper=NoAliasDumper, sort_keys=False)
