"""One HTTP server for all of AWS. It answers what moto cannot, logs each call, and injects faults."""

import io
import logging
import re
import threading
import time
from xml.sax.saxutils import escape

import msgspec
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server
from werkzeug.test import run_wsgi_app

from shiftbook.deployments.loopback import HOST
from shiftbook.sandbox import CLUSTER
from shiftbook.sandbox.aws import account, events, tokens
from shiftbook.sandbox.aws.arc import Arc
from shiftbook.sandbox.aws.eks import Eks
from shiftbook.sandbox.aws.fis import Fis
from shiftbook.sandbox.aws.protocol import AwsError, Call, Json, Routes, json_response, xml
from shiftbook.sandbox.aws.reservations import Reservations
from shiftbook.sandbox.aws.sts import Session, Sts, identity_of
from shiftbook.sandbox.switches import Switches

_FAULTS = {
    "throttled": (429, "ThrottlingException", "Rate exceeded"),
    "unavailable": (503, "ServiceUnavailableException", "The service is unavailable"),
    "expired-token": (403, "ExpiredTokenException", "The security token included in the request is expired"),
    "denied": (403, "AccessDeniedException", "User is not authorized to perform: {call}"),
    "lost-reply": (500, "InternalServerException", "Internal error"),
}


class AwsServer:
    def __init__(self) -> None:
        self.switches = Switches()
        self.zone_ids: list[str] = []
        self.eks = Eks(self.switches)
        self.arc = Arc(self.switches, self.eks, self.zone_ids)
        self.fis = Fis(self.arc)
        self.reservations = Reservations()
        self.sts = Sts()
        self._services = {"arc-zonal-shift": self.arc, "eks": self.eks, "fis": self.fis}
        self.state = threading.RLock()
        self._calls: list[Json] = []
        self._has_rules = False
        self._routes = {service: Routes(service) for service in self._services}
        self._moto = DomainDispatcherApplication(create_backend_app)
        logging.getLogger("werkzeug").setLevel(logging.WARNING)
        server = make_server(HOST, 0, Request.application(self._handle), threaded=True)
        self.url = f"http://{HOST}:{server.port}"
        threading.Thread(target=server.serve_forever, name="aws", daemon=True).start()

    def _handle(self, request: Request) -> Response:
        if request.path.startswith("/_sandbox/"):
            with self.state:
                return self._control(
                    request.path.removeprefix("/_sandbox/"), request.get_json(force=True, silent=True) or {}
                )

        request.get_data()  # keeps the body, for moto to read again
        scope = re.search(r"Credential=([^/]*)/\d+/[^/]*/([^/]+)/", request.headers.get("Authorization", ""))
        service, session = (scope[2], self.sts.sessions.get(scope[1])) if scope else ("", None)
        call = self._routes[service].match(request) if service in self._routes else None
        in_json = request.headers.get("X-Amz-Target", "").rpartition(".")[2]
        operation = call.operation.name if call else in_json or request.values.get("Action", request.path)
        name = f"{service}:{operation}"
        with self.state:
            self._has_rules |= name == "events:PutRule"
            caller = {"role": session.role if session else None, "method": request.method}
            self._calls.append({"call": name, "at": time.time(), "arguments": _arguments(request, call), **caller})
            if fault := next((f for f in self.switches.faults if f.call == name and f.times), None):
                fault.times -= 1
        while fault and fault.error == "hangs":
            time.sleep(0.05)
            fault = fault if fault in self.switches.faults else None
        try:
            if session and session.expired:
                raise AwsError(*_FAULTS["expired-token"])
            if not fault or fault.error == "lost-reply":
                response = self._answer(request, name, call, session)
            if fault:
                status, code, message = _FAULTS[fault.error]
                raise AwsError(status, code, message.format(call=name))
        except AwsError as error:
            return error.as_json() if call or in_json else error.as_xml(service)
        return response

    def _answer(self, request: Request, name: str, call: Call | None, session: Session | None) -> Response:
        if name == "sts:AssumeRole":
            return self.sts.assume_role(request.values.to_dict(), self.switches.role_lifetime)
        if name == "sts:GetCallerIdentity" and session:
            return identity_of(session)
        if name == "iam:SimulatePrincipalPolicy":
            return _simulate(request.values.to_dict())
        if name in ("ec2:CreateCapacityReservation", "ec2:DescribeCapacityReservations"):
            with self.state:
                return self.reservations.answer(request.values.to_dict())
        if call and (ours := getattr(self._services[name.partition(":")[0]], call.operation.name, None)):
            call.check()
            cluster = call.arguments.get("name") or call.arguments.get("clusterName", CLUSTER)
            if cluster != CLUSTER:
                raise AwsError(404, "ResourceNotFoundException", f"No cluster found for name: {cluster}.")
            with self.state:
                return json_response(ours(call.arguments), call.success)

        body, status, headers = run_wsgi_app(
            self._moto, request.environ | {"wsgi.input": io.BytesIO(request.get_data())}, buffered=True
        )
        response = Response(body, status, headers)
        if name == "eks:DescribeCluster" and response.status_code == 200:
            with self.state:
                return json_response({"cluster": self.eks.amend(msgspec.json.decode(response.data)["cluster"])})
        if name == "eks:DescribeNodegroup" and response.status_code == 200:
            with self.state:
                return json_response(
                    {"nodegroup": self.eks.amend_group(msgspec.json.decode(response.data)["nodegroup"])}
                )
        return response

    def advance(self) -> None:
        with self.state:
            self.fis.advance()
            self.arc.judge_practice_runs()
            due, self.arc.events = self.arc.events, []
        for what, shift in due if self._has_rules else ():  # moto takes a while to load a service
            events.deliver(what, shift)

    def _control(self, action: str, body: Json) -> Response:
        match action:
            case "token-review":
                return json_response(
                    tokens.review(body, self.switches.token_lifetime, self.sts.sessions, self.eks.groups)
                )
            case "calls":
                return json_response(self._calls)
            case "age":
                self.arc.age(body["seconds"])
            case "autoshift":
                self.arc.impair(body["zone_id"])
            case "switches":
                self._switch(msgspec.to_builtins(self.switches) | body)
                return json_response(msgspec.to_builtins(self.switches))
            case "reset":
                self._switch({})
                self.arc.reset()
                self.eks.reset()
                self.fis.reset()
                self.reservations.all.clear()
                self._calls.clear()
            case _:
                return json_response({"message": f"No such control: {action}"}, 404)
        return json_response({})

    def _switch(self, values: Json) -> None:
        for name, value in msgspec.structs.asdict(msgspec.convert(values, Switches)).items():
            setattr(self.switches, name, value)


def _arguments(request: Request, call: Call | None) -> Json:
    if call:
        return call.arguments
    in_json = "X-Amz-Target" in request.headers and request.get_json(force=True, silent=True)
    return in_json or request.values.to_dict()


def _simulate(form: dict[str, str]) -> Response:
    context = {
        name: form[key.replace("ContextKeyName", "ContextKeyValues.member.1")]
        for key, name in form.items()
        if key.endswith("ContextKeyName")
    }
    results = ""
    for action in (value for key, value in form.items() if key.startswith("ActionNames.")):
        decision = account.decide(form["PolicySourceArn"], action, form.get("ResourceArns.member.1", "*"), context)
        if decision is None:
            raise AwsError(404, "NoSuchEntity", "The role cannot be found.")
        results += xml("member", xml("EvalActionName", escape(action)) + xml("EvalDecision", decision))
    result = xml("SimulatePrincipalPolicyResult", xml("EvaluationResults", results))
    return Response(xml("SimulatePrincipalPolicyResponse", result), mimetype="text/xml")
