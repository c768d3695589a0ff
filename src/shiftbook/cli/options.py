"""Flags that only commands have. `shiftbook.flags` has those that flows have too."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Group, Parameter

from shiftbook.errors import BadInput
from shiftbook.flags import Cluster, Region
from shiftbook.suggested_command import fleet_cluster

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients
    from shiftbook.settings import Settings

Format = Annotated[Literal["text", "json"], Parameter(help="With json, stdout is one JSON document.")]
EksctlFile = Annotated[Path | None, Parameter(name=["--config-file", "-f"], help="An eksctl ClusterConfig.")]
All = Annotated[
    bool, Parameter(name="--all", help="Every cluster of the fleet, in one table. Implied if none is chosen.")
]


@Parameter(name="*", group=Group("Which cluster", sort_key=9))
@dataclass(frozen=True)
class Target:
    config: Annotated[Path | None, Parameter(help="The settings file. Default: shiftbook.toml.")] = None
    cluster: Cluster = None
    region: Region = None

    def settings(self) -> Settings:
        from shiftbook.settings import load_settings

        return self._chosen(load_settings(**self.flags()))

    def usable_settings(self) -> tuple[Settings, list[str]]:
        from shiftbook.settings import load_usable_settings

        settings, wrong = load_usable_settings(**self.flags())
        return self._chosen(settings), wrong

    def _chosen(self, settings: Settings) -> Settings:
        fleet_cluster.set(settings.fleet_name)
        return settings

    def fleet(self, everything: bool = False) -> list[Target]:
        """Returns a target for each cluster if all are asked for, or if the settings leave the choice open."""
        from shiftbook.settings import chosen_by_variable, cluster_names

        self.flags()
        names = cluster_names()
        if everything and (self.cluster or not names):
            raise BadInput(
                "Give --all or --cluster, not both." if names else "--all needs [clusters.NAME] tables in the settings."
            )
        left_open = len(names) > 1 and not self.cluster and not chosen_by_variable()
        return [_OneOfMany(self.config, name, self.region) for name in names] if everything or left_open else []

    def flags(self) -> dict[str, str]:
        if self.config:  # flows, and the runs that `serve` starts, load the settings for themselves
            os.environ["SHIFTBOOK_CONFIG"] = str(self.config.expanduser().absolute())
        given = {"cluster": self.cluster, "region": self.region}
        return {name: value for name, value in given.items() if value is not None}


class _OneOfMany(Target):
    def _chosen(self, settings: Settings) -> Settings:
        return settings


FROM_SETTINGS = Target()


def connect(settings: Settings) -> Clients:
    from shiftbook.clients.connection import Clients
    from shiftbook.waiting import retrying

    return retrying(lambda: Clients(settings).check_identity(), settings.timing.retry, retries=2)
