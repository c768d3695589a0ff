"""What the Region sells: instance types, with made-up prices, and an EKS image for each kind of processor."""

import hashlib
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from moto.ec2.models.instance_types import INSTANCE_TYPES

from shiftbook.sandbox.aws.protocol import Json

_FAMILIES, _SIZES = ("c5", "m5", "r5", "m6i", "m6g"), ("large", "xlarge", "2xlarge", "4xlarge")
_OTHERS = ("t3.small", "t3.medium", "t3.large", "t3.xlarge", "g5.xlarge", "g5.2xlarge")
# All of EC2's would take seconds to send, so any other is given only to a caller who asks for it by name.
USUAL_TYPES = [*(f"{family}.{size}" for family in _FAMILIES for size in _SIZES), *_OTHERS]
_PARTS = ("InstanceType", "VCpuInfo", "MemoryInfo", "ProcessorInfo", "GpuInfo", "NeuronInfo", "Hypervisor")
_NETWORK = ("DefaultNetworkCardIndex", "Ipv4AddressesPerInterface", "NetworkCards")
_PAGE = 100


def described(name: str) -> Json:
    whole = INSTANCE_TYPES[name]
    rest = {
        "SupportedUsageClasses": ["on-demand", "spot"],
        "NetworkInfo": {k: whole["NetworkInfo"][k] for k in _NETWORK},
    }
    return {part: whole[part] for part in _PARTS if part in whole} | rest


def price_of(name: str) -> float:
    whole = INSTANCE_TYPES[name]
    cpus, gibibytes = whole["VCpuInfo"]["DefaultVCpus"], whole["MemoryInfo"]["SizeInMiB"] / 1024
    return float(round((cpus * 0.03 + gibibytes * 0.005 + ("GpuInfo" in whole)) * (0.6 if name[0] == "t" else 1), 4))


class Catalogue:
    def __init__(self, zone_ids: dict[str, str]) -> None:
        self._zone_ids = zone_ids
        self._images: dict[str, str] = {}  # the processor of each

    def DescribeInstanceTypes(self, form: Json) -> Json:
        by_name = (key.removesuffix("Name") for key, value in form.items() if value == "instance-type")
        prefixes = ("InstanceType.", *(f"{one}Value." for one in by_name))
        patterns = [value for key, value in form.items() if key.startswith(prefixes)]
        names = [name for name in INSTANCE_TYPES if any(fnmatchcase(name, one) for one in patterns)]
        names, first = names if patterns else USUAL_TYPES, int(form.get("NextToken", 0))
        more = {"NextToken": str(first + _PAGE)} if len(names) > first + _PAGE else {}
        return {"InstanceTypes": list(map(described, names[first : first + _PAGE])), **more}

    def DescribeInstanceTypeOfferings(self, form: Json) -> Json:
        offerings = [{"InstanceType": name, "Location": zone} for name in USUAL_TYPES for zone in self._zone_ids]
        return {"InstanceTypeOfferings": offerings}

    def DescribeSpotPriceHistory(self, form: Json) -> Json:
        prices = [
            {
                "InstanceType": name,
                "AvailabilityZone": zone,
                "SpotPrice": str(price_of(name) / 3),
                "Timestamp": datetime.now(UTC),
            }
            for name in USUAL_TYPES
            for zone in self._zone_ids
        ]
        return {"SpotPriceHistory": prices}

    def GetParameter(self, request: Json) -> Json | None:
        if not (name := request["Name"]).startswith(("/aws/service/eks/", "/aws/service/bottlerocket/")):
            return None
        self._images[image := f"ami-{hashlib.sha256(name.encode()).hexdigest()[:17]}"] = (
            "arm64" if "arm64" in name else "x86_64"
        )
        return {"Parameter": {"Name": name, "Value": image}}

    def DescribeImages(self, form: Json) -> Json | None:
        about = {"State": "available", "CreationDate": "2026-01-01T00:00:00.000Z"}
        asked = ((image, kind) for image, kind in self._images.items() if image in form.values())
        images = [{"ImageId": image, "Name": image, "Architecture": kind, **about} for image, kind in asked]
        return {"Images": images} if images else None
