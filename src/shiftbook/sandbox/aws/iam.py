"""IAM's policy simulator, which moto lacks."""

import re
from fnmatch import fnmatchcase

from shiftbook.sandbox import ACCOUNT
from shiftbook.sandbox.aws import account
from shiftbook.sandbox.aws.protocol import AwsError, Json
from shiftbook.sandbox.switches import Switches

_ADMINISTRATOR = f"{ACCOUNT}:user/moto"
# The simulator denies an action on any other form of resource, even to an administrator.
_RESOURCE_FORMS = {
    "eks:DescribeNodegroup": "nodegroup/[^/]+/[^/]+/[^/]+",
    "eks:UpdateNodegroupConfig": "nodegroup/[^/]+/[^/]+/[^/]+",
    "fis:CreateExperimentTemplate": "(action|experiment-template)/.+",
    "fis:DeleteExperimentTemplate": "experiment-template/.+",
    "fis:GetExperiment": "experiment/.+",
    "fis:StartExperiment": "(experiment|experiment-template)/.+",
    "fis:StopExperiment": "experiment/.+",
}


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
            results.append({"EvalActionName": action} | self._result(action, resource, decision))
        return {"EvaluationResults": results}

    def _result(self, action: str, resource: str, by_own_policies: str) -> Json:
        """Builds one result.

        An SCP's statement is never listed, nor the organization's decision for a named resource.
        """
        if resource != "*" and not re.fullmatch(_RESOURCE_FORMS.get(action, ".*"), resource.split(":", 5)[-1]):
            return {"EvalDecision": "implicitDeny"}
        if self._switches.conditional_scp or any(fnmatchcase(action, one) for one in self._switches.scp_denies):
            detail = {"OrganizationsDecisionDetail": {"AllowedByOrganizations": False}} if resource == "*" else {}
            return {"EvalDecision": "explicitDeny", "MatchedStatements": [], **detail}
        matched = [] if by_own_policies == "implicitDeny" else [{"SourcePolicyType": "role"}]
        return {"EvalDecision": by_own_policies, "MatchedStatements": matched}
