"""IAM's policy simulator, which moto lacks."""

from shiftbook.sandbox import ACCOUNT
from shiftbook.sandbox.aws import account
from shiftbook.sandbox.aws.protocol import AwsError, Json
from shiftbook.sandbox.switches import Switches

_ADMINISTRATOR = f"{ACCOUNT}:user/moto"


class Iam:
    def __init__(self, switches: Switches) -> None:
        self._switches = switches

    def SimulatePrincipalPolicy(self, form: Json) -> Json:
        context = {
            name: form[key.replace("ContextKeyName", "ContextKeyValues.member.1")]
            for key, name in form.items()
            if key.endswith("ContextKeyName")
        }
        who, resource, results = form["PolicySourceArn"], form.get("ResourceArns.member.1", "*"), []
        actions = [value for key, value in form.items() if key.startswith("ActionNames.")]
        if len({action.startswith("ec2:") for action in actions}) > 1:  # which actions go together is not documented
            raise AwsError(400, "InvalidInput", "These actions require different authorization information.")
        for action in actions:
            decision = "allowed" if who.endswith(_ADMINISTRATOR) else account.decide(who, action, resource, context)
            if decision is None:
                raise AwsError(404, "NoSuchEntity", "The role cannot be found.")
            result: Json = {"EvalActionName": action, "EvalDecision": decision}
            if self._switches.conditional_scp:
                result["EvalDecision"] = "implicitDeny"
                result["OrganizationsDecisionDetail"] = {"AllowedByOrganizations": False}
            results.append(result)
        return {"EvaluationResults": results}
