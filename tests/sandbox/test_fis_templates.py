"""What the FIS stand-in refuses in a template, by botocore's model and by FIS's guide."""

import copy

import pytest

from shiftbook.sandbox import FIS_ROLE_ARN
from shiftbook.sandbox.aws.fis_templates import check_template, seconds_in
from shiftbook.sandbox.aws.protocol import AwsError, Call

INSTANCE = "arn:aws:ec2:us-west-2:123456789012:instance/i-0123456789abcdef0"
ALARM = {"source": "aws:cloudwatch:alarm", "value": "arn:aws:cloudwatch:us-west-2:123456789012:alarm:errors"}
WAIT = {"actionId": "aws:fis:wait", "parameters": {"duration": "PT1M"}}
TEMPLATE = {
    "clientToken": "once",
    "description": "A power interruption",
    "roleArn": FIS_ROLE_ARN,
    "stopConditions": [ALARM],
    "targets": {
        "nodes": {"resourceType": "aws:ec2:instance", "resourceArns": [INSTANCE], "selectionMode": "ALL"},
        "roles": {"resourceType": "aws:iam:role", "resourceArns": [FIS_ROLE_ARN], "selectionMode": "ALL"},
        "cache": {
            "resourceType": "aws:elasticache:replicationgroup",
            "resourceTags": {"Name": "sessions"},
            "parameters": {"availabilityZoneIdentifier": "usw2-az2"},
            "selectionMode": "ALL",
        },
    },
    "actions": {
        "stop": {
            "actionId": "aws:ec2:stop-instances",
            "parameters": {"startInstancesAfterDuration": "PT90S", "completeIfInstancesTerminated": "true"},
            "targets": {"Instances": "nodes"},
        },
        "refuse": {
            "actionId": "aws:ec2:api-insufficient-instance-capacity-error",
            "parameters": {"duration": "PT12H", "availabilityZoneIdentifiers": "us-west-2a", "percentage": "100"},
            "targets": {"Roles": "roles"},
        },
    },
}


def check(template):
    Call("fis", "CreateExperimentTemplate", "rest-json", template).check()
    check_template(template, ["us-west-2a", "usw2-az2"])


@pytest.mark.parametrize(
    ("path", "value", "refusal"),
    [
        ("description", None, "lacks description"),
        ("roleArn", INSTANCE, "not the ARN of an IAM role"),
        ("tags", {str(number): "" for number in range(51)}, "tags is out of range"),
        ("experimentOptions", {"emptyTargetResolutionMode": "ignore"}, "must be one of"),
        ("stopConditions", [], "one stop condition"),
        ("stopConditions", [ALARM] * 6, "quota of 5 stop conditions"),
        ("stopConditions", [ALARM, {"source": "none"}], "none alone"),
        ("actions", dict.fromkeys("abcdefghijk", WAIT), "quota of 10 parallel actions"),
        ("actions", dict.fromkeys("abcdefghijklmnopqrstu", WAIT), "quota of 20 actions"),
        ("actions/two words", WAIT, "a key of actions must match"),
        ("actions/" + "a" * 65, WAIT, "a key of actions is out of range"),
        ("actions/stop/actionId", "aws:ec2:halt", "the sandbox does not have"),
        ("actions/stop/targets", {"instances": "nodes"}, "with the key Instances"),
        ("actions/stop/targets", {"Instances": "roles"}, "of the type aws:ec2:instance"),
        ("actions/stop/startAfter", ["nothing"], "no action of the template"),
        ("actions/stop/startAfter", ["stop"], "cycle"),
        ("actions/stop/parameters/duration", "PT5M", "unexpected parameter duration"),
        ("actions/stop/parameters/startInstancesAfterDuration", None, "needs the parameter startInstancesAfter"),
        ("actions/stop/parameters/startInstancesAfterDuration", "PT59S", "from one minute to 12 hours"),
        ("actions/refuse/parameters/duration", "PT721M", "from one minute to 12 hours"),
        ("actions/refuse/parameters/duration", "5m", "ISO 8601"),
        ("actions/refuse/parameters/percentage", None, "lacks the parameter percentage"),
        ("actions/refuse/parameters/percentage", "0", "invalid value for percentage"),
        ("actions/refuse/parameters/availabilityZoneIdentifiers", "usw2-az2,eu-west-1a", "no zone of the Region"),
        ("targets/nodes/resourceArns", [INSTANCE] * 6, "resourceArns is out of range"),
        ("targets/nodes/resourceArns", [], "needs resourceArns or resourceTags"),
        ("targets/nodes/resourceArns", [FIS_ROLE_ARN], "which is no aws:ec2:instance"),
        ("targets/nodes/filters", [{"path": "State.Name", "values": ["running"]}], "together with resourceArns"),
        ("targets/nodes/resourceTags", {"a": "b"}, "together with resourceArns"),
        ("targets/nodes/selectionMode", "COUNT(0)", "invalid selectionMode"),
        ("targets/cache/resourceArns", [INSTANCE], "does not support resourceArns"),
        ("targets/cache/parameters", None, "lacks the parameter availabilityZoneIdentifier"),
    ],
)
def test_one_mistake_in_a_good_template_is_refused(path, value, refusal):
    check(template := copy.deepcopy(TEMPLATE))
    *parents, last = path.split("/")
    holder = template
    for key in parents:
        holder = holder[key]
    if value is None:
        del holder[last]
    else:
        holder[last] = value
    with pytest.raises(AwsError) as refused:
        check(template)
    assert refusal in refused.value.message


def test_a_duration_may_have_hours_minutes_and_seconds():
    assert [seconds_in(text) for text in ("PT1H2M3S", "PT90S", "PT", "P1D", "PT1.5M")] == [3723, 90, 0, 0, 0]
