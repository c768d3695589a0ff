"""The partition, Region and account that a policy's ARNs are in."""

from typing import NamedTuple

from shiftbook.settings import Settings


class Home(NamedTuple):
    partition: str
    region: str  # or *, if the settings do not say
    account: str  # likewise

    @classmethod
    def of(cls, settings: Settings, partition: str) -> "Home":
        if len(stored := (settings.cluster_arn or "").split(":")) == 6:
            return cls(stored[1], stored[3], stored[4])
        return cls(partition, settings.region or "*", settings.account or (settings.role_arn or "::::*").split(":")[4])

    def arn(self, service: str, resource: str) -> str:
        return f"arn:{self.partition}:{service}:{'' if service == 'iam' else self.region}:{self.account}:{resource}"
