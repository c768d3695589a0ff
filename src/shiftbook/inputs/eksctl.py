"""Reads an eksctl ClusterConfig, or just its node groups."""

from pathlib import Path

import msgspec

from shiftbook.errors import BadInput
from shiftbook.inputs.manifests import documents, plainly, read_file
from shiftbook.model.eksctl import ClusterConfig
from shiftbook.text import MAX_TEXT_BYTES, decode


def read_config_text(path: Path) -> str:
    """Returns a ClusterConfig as text, which a flow takes. The text is checked here, while the file's name is known."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder. Name the ClusterConfig in it.")
    source, raw = read_file(path)
    if len(raw) > MAX_TEXT_BYTES:
        raise BadInput(f"{source} is larger than the limit of {MAX_TEXT_BYTES // 2**20} MiB for a ClusterConfig.")
    parse_config(text := decode(raw, source), source)
    return text


def parse_config(text: str, source: str = "The ClusterConfig") -> ClusterConfig:
    found = [(line, document) for line, document in documents(text.encode(), source) if document is not None]
    if len(found) != 1:
        raise BadInput(f"{source} should contain one ClusterConfig, and has {len(found)} documents.")
    try:
        config = msgspec.convert(found[0][1], ClusterConfig, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"{source} is not a ClusterConfig: {plainly(error)}.") from None
    groups = [*(config.managed_node_groups or ()), *(config.node_groups or ())]
    if config.kind != "ClusterConfig" or not groups:
        raise BadInput(f"{source} is not a ClusterConfig with managedNodeGroups or nodeGroups.")
    if len({group.name for group in groups}) < len(groups):
        raise BadInput(f"{source} has two node groups with the same name.")
    return config
