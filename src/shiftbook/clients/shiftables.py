"""The load balancers and groups that move with a cluster, as the settings choose them."""

from collections.abc import Sequence

from shiftbook.clients.connection import Clients
from shiftbook.model.aws import Shiftable
from shiftbook.model.shiftables import ALL, ShiftableKind, kind_of_arn


def find_shiftables(clients: Clients, kind: ShiftableKind, hostnames: set[str]) -> list[Shiftable]:
    """Returns the cluster's resources of that kind, except those that the settings opt out."""
    settings = clients.settings
    if kind not in settings.shifted_kinds:
        return []
    found: Sequence[Shiftable] = clients.of_kind(kind).find(settings.listed(kind), hostnames)
    return [other for other in found if not settings.opts_out(kind, other.name, other.arn)]


def listed_but_missing(clients: Clients, kind: ShiftableKind, found: Sequence[Shiftable]) -> list[str]:
    """Returns a sentence for each name in the settings that matches nothing."""
    known = {ALL, *clients.settings.never_shift, *(text for other in found for text in (other.name, other.arn))}
    return [
        f"Setting {kind.setting}: cluster {clients.name} has no {kind.noun} {name!r} in {clients.aws.region}."
        for name in clients.settings.listed(kind)
        if name not in known
    ]


def chosen_among(clients: Clients, kind: ShiftableKind, registered: Sequence[str]) -> list[str]:
    """Returns the registered ARNs to shift. With what `init` stored, and no "*", this makes no call."""
    settings, arns = clients.settings, [arn for arn in registered if kind_of_arn(arn) is kind]
    wanted = {*settings.listed(kind), *(settings.cluster_resources or ())}
    chosen = {arn for arn in arns if arn in wanted or kind.name_in(arn) in wanted}
    if settings.cluster_resources is None or ALL in wanted:
        chosen |= clients.of_kind(kind).owned_among([arn for arn in arns if arn not in chosen])
    return sorted(arn for arn in chosen if not settings.opts_out(kind, kind.name_in(arn), arn))
