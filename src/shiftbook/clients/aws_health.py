"""The open issues of a Region in AWS Health."""

from contextlib import suppress

from shiftbook.clients.aws import Aws, chunks
from shiftbook.errors import ApiError
from shiftbook.model.signals import HealthEvent

_DETAILS_PER_CALL = 10


def open_issues(aws: Aws) -> list[HealthEvent]:
    wanted = {"regions": [aws.region], "eventTypeCategories": ["issue"], "eventStatusCodes": ["open"]}
    events = aws.pages("health", "describe_events", "events", filter=wanted)
    public = [event for event in events if event.get("eventScopeCode") != "ACCOUNT_SPECIFIC"]
    texts = _descriptions(aws, [event["arn"] for event in public if not event.get("availabilityZone")])
    return [
        HealthEvent(
            code=event.get("eventTypeCode", "An issue"),
            is_public=event in public,
            zone=event.get("availabilityZone", ""),
            text=texts.get(event.get("arn", "")),
            since=event.get("startTime"),
        )
        for event in events
    ]


def _descriptions(aws: Aws, arns: list[str]) -> dict[str, str]:
    """Returns the descriptions that could be read, by the event's ARN."""
    texts = {}
    with suppress(ApiError):
        for batch in chunks(arns, _DETAILS_PER_CALL):
            for found in aws.pages("health", "describe_event_details", "successfulSet", eventArns=batch):
                texts[found["event"]["arn"]] = found.get("eventDescription", {}).get("latestDescription", "")
    return texts
