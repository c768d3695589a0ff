"""The reasons to refuse a power interruption in any zone. The drill's plan and `doctor` both give them. Pure."""

from collections.abc import Iterator

from shiftbook.model.conditions import AlarmState
from shiftbook.settings import Settings
from shiftbook.suggested_command import suggest
from shiftbook.text import listing

MOST_STOP_ALARMS = 5  # a quota that AWS does not raise
AUTO_MODE = "EKS Auto Mode does not let anyone stop its instances. Use `--depth evacuate` instead."


def chosen_stop_alarms(alarms: list[AlarmState], settings: Settings) -> list[AlarmState]:
    named = settings.power.stop_alarms
    return [alarm for alarm in alarms if alarm.role == "outcome" and (alarm.name in named or not named)]


def settings_forbid(settings: Settings) -> Iterator[str]:
    if not settings.power.allow:
        yield "This cluster's settings do not allow a power interruption. To allow one, set power.allow = true."
    if not settings.drill.fis_role_arn:
        yield f"FIS needs a role to run as. Create one from `{suggest('permissions fis')}`, and set drill.fis_role_arn."


def alarms_forbid(alarms: list[AlarmState], settings: Settings) -> Iterator[str]:
    chosen = chosen_stop_alarms(alarms, settings)
    if unknown := [name for name in settings.power.stop_alarms if name not in {alarm.name for alarm in chosen}]:
        yield (
            f"power.stop_alarms names {listing(unknown)}, but only an outcome alarm can stop the interruption. "
            "Correct the name, or add the alarm to [[alarms]]."
        )
    elif not chosen:
        yield (
            "A power interruption needs a stop alarm, which FIS watches even if this run dies. "
            f"Add an outcome alarm to [[alarms]], and run `{suggest('onboard')}`."
        )
    if len(chosen) > MOST_STOP_ALARMS:
        yield (
            f"FIS takes at most {MOST_STOP_ALARMS} stop alarms, and the cluster has {len(chosen)} outcome alarms. "
            "Choose among them in power.stop_alarms."
        )
    for alarm in chosen:
        if alarm.state == "MISSING":
            yield f"The stop alarm {alarm.name} does not exist. Create it, or run `{suggest('onboard')}`."
        elif alarm.state != "OK":
            yield f"The stop alarm {alarm.name} is in {alarm.state}. Wait until the alarm is OK, or choose another."


def lever_forbids(status: str, reason: str) -> Iterator[str]:
    if status not in ("", "disengaged"):  # a lever that was not read is refused with the other unread parts
        why = f' ("{reason}")' if reason else ""
        yield (
            f"FIS's safety lever is {status}{why}, which stops every experiment in this account and Region. "
            "Ask the person who engaged the lever to disengage it."
        )
