"""The sizes of the instance types that a cluster's NodePools allow."""

from collections.abc import Mapping
from typing import Any

from shiftbook.clients.aws import Aws
from shiftbook.model.instance_types import InstanceType
from shiftbook.model.labels import INSTANCE_TYPE
from shiftbook.model.pools import NodePool

_GPUS = {"NVIDIA": "nvidia.com/gpu", "AMD": "amd.com/gpu", "Habana": "habana.ai/gaudi"}
_MOST_FILTER_VALUES = 200


def read_instance_types(aws: Aws, pools: list[NodePool]) -> list[InstanceType]:
    """Returns the instance types. EC2 has some fourteen pages, so it asks by name if every pool names its own."""
    named = list(map(_patterns, pools))
    patterns = sorted({pattern for own in named for pattern in own})
    by_name = all(named) and len(patterns) <= _MOST_FILTER_VALUES
    filters: Any = {"Filters": [{"Name": "instance-type", "Values": patterns}]} if by_name else {}
    return list(map(as_instance_type, aws.pages("ec2", "describe_instance_types", "InstanceTypes", **filters)))


def _patterns(pool: NodePool) -> list[str]:
    listed = [r for r in pool.requirements if r.operator == "In"]
    families = [f"{family}.*" for r in listed if r.key.endswith("/instance-family") for family in r.values]
    return [name for r in listed if r.key == INSTANCE_TYPE for name in r.values] or families


def as_instance_type(found: Mapping[str, Any]) -> InstanceType:
    network, processor = found["NetworkInfo"], found["ProcessorInfo"]
    interfaces = network["NetworkCards"][network.get("DefaultNetworkCardIndex", 0)]["MaximumNetworkInterfaces"]
    devices, labels = (
        {},
        {"hypervisor": found.get("Hypervisor", ""), "cpu-manufacturer": processor.get("Manufacturer", "")},
    )
    for gpu in found.get("GpuInfo", {}).get("Gpus", [])[:1]:
        devices[_GPUS.get(gpu["Manufacturer"], "gpu")] = gpu["Count"]
        labels |= {"gpu-name": gpu["Name"], "gpu-manufacturer": gpu["Manufacturer"], "gpu-count": gpu["Count"]}
        labels["gpu-memory"] = gpu["MemoryInfo"]["SizeInMiB"]
    for chip in found.get("NeuronInfo", {}).get("NeuronDevices", [])[:1]:
        devices["aws.amazon.com/neuron"] = chip["Count"]
        devices["aws.amazon.com/neuroncore"] = chip["Count"] * chip.get("CoreInfo", {}).get("Count", 0)
    return InstanceType(
        name=found["InstanceType"],
        cpus=found["VCpuInfo"]["DefaultVCpus"],
        memory=found["MemoryInfo"]["SizeInMiB"],
        pods=interfaces * (network["Ipv4AddressesPerInterface"] - 1) + 2,
        arch="arm64" if "arm64" in processor["SupportedArchitectures"] else "amd64",
        devices=devices,
        labels={name: str(value).lower().replace(" ", "-") for name, value in labels.items()},
    )
