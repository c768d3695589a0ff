"""One HTTP server for all of AWS. It answers what moto cannot, logs each call, and injects faults."""

import io
import logging
import re
import threading
import time
from fnmatch import fnmatchcase
from functools import cache

import msgspec
from moto.core import responses
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.test import run_wsgi_app

from shiftbook.sandbox import CLUSTER
from shiftbook.sandbox.aws import events, tokens
from shiftbook.sandbox.aws.alarms import Alarms
from shiftbook.sandbox.aws.arc import Arc
from shiftbook.sandbox.aws.balancers import Balancers
from shiftbook.sandbox.aws.ec2 import Ec2
from shiftbook.sandbox.aws.eks import Eks
from shiftbook.sandbox.aws.fis import Fis
from shiftbook.sandbox.aws.groups import ScalingGroups
from shiftbook.sandbox.aws.iam import Iam
from shiftbook.sandbox.aws.instances import Instances
from shiftbook.sandbox.aws.prices import PriceList
from shiftbook.sandbox.aws.protocol import AwsError, Call, Json, call_in, json_response
from shiftbook.sandbox.aws.serving import serve
from shiftbook.sandbox.aws.signals import Caches, Given, Traffic
from shiftbook.sandbox.aws.sts import Session, Sts
from shiftbook.sandbox.switches import Switches

log = logging.getLogger(__name__)

_EXPIRED, _DENIED = "The security token included in the request is expired", "User is not authorized to perform: {call}"
_FAULTS = {
    "throttled": (429, "ThrottlingException", "Rate exceeded"),
    "unavailable": (503, "ServiceUnavailableException", "The service is unavailable"),
    "expired-token": (403, "ExpiredTokenException", _EXPIRED),
    "denied": (403, "AccessDeniedException", _DENIED),
    "lost-reply": (500, "InternalServerException", "Internal error"),
}
_FAULTS_BY_PROTOCOL = {
    ("expired-token", "json"): (400, "ExpiredTokenException", _EXPIRED),
    ("expired-token", "query"): (403, "ExpiredToken", _EXPIRED),
    ("expired-token", "ec2"): (400, "RequestExpired", "Request has expired."),
    ("denied", "json"): (400, "AccessDeniedException", _DENIED),
    ("denied", "query"): (403, "AccessDenied", _DENIED),
    ("denied", "ec2"): (403, "UnauthorizedOperation", _DENIED),
}

# moto would inspect a class of hundreds of methods for each call.
responses.method_names_from_class = cache(responses.method_names_from_class)  # type: ignore[attr-defined]


class _Moto(DomainDispatcherApplication):
    get_backend_for_host = cache(DomainDispatcherApplication.get_backend_for_host)  # it lists a folder each time


class AwsServer:
    """A stand-in's method with a call's name answers it, or returns None to let moto. With `amend_` before the name,
    it corrects moto's answer.
    """

    def __init__(self) -> None:
        self.switches = switches = Switches()
        self.zone_ids: dict[str, str] = {}
        self.instances = instances = Instances(switches)
        self.eks, self.ec2, self.sts = Eks(switches), Ec2(switches, instances, self.zone_ids), Sts(switches)
        self.alarms, self.groups = Alarms(switches), ScalingGroups(instances)
        self.arc = Arc(switches, self.eks, self.alarms, self.groups, self.zone_ids)
        self.fis = Fis(switches, self.arc, self.alarms, instances, self.groups, self.zone_ids)
        self.balancers = Balancers(switches, self.arc, instances, self.zone_ids)
        self._traffic = Traffic(switches, self.arc, self.zone_ids)
        given = ("elasticfilesystem", "es", "fsx", "health", "kafka", "memorydb", "mq", "rds")
        self._stand_ins: dict[str, object] = {
            **{service: Given(switches, service) for service in given},
            "arc-zonal-shift": self.arc,
            "autoscaling": self.groups,
            "ec2": self.ec2,
            "eks": self.eks,
            "elasticache": Caches(switches, "elasticache"),
            "elasticloadbalancing": self.balancers,
            "fis": self.fis,
            "iam": Iam(switches),
            "monitoring": self.alarms,
            "pricing": PriceList(),
            "ssm": self.ec2,
            "sts": self.sts,
        }
        self.state = threading.RLock()
        self._calls: list[Json] = []
        self._breaches: set[str] = set()  # of botocore's models, by the stand-ins' answers
        self._has_rules = False
        self._moto = _Moto(create_backend_app)
        self.url = serve(self._handle)

    def _handle(self, request: Request) -> Response:
        if request.path.startswith("/_sandbox/"):
            with self.state:
                return self._control(
                    request.path.removeprefix("/_sandbox/"), request.get_json(force=True, silent=True) or {}
                )

        request.get_data()  # keeps the body, for moto to read again
        scope = re.search(r"Credential=([^/]*)/\d+/[^/]*/([^/]+)/", request.headers.get("Authorization", ""))
        service, session = (scope[2], self.sts.sessions.get(scope[1])) if scope else ("", None)
        call = call_in(request, service)
        with self.state:
            self._has_rules |= call.name == "events:PutRule"
            caller = {"role": session.role if session else None, "method": request.method}
            self._calls.append({"call": call.name, "at": time.time(), "arguments": call.arguments, **caller})
            if fault := next((f for f in self.switches.faults if f.times and fnmatchcase(call.name, f.call)), None):
                fault.times -= 1
        while fault and fault.error == "hangs":
            time.sleep(0.05)
            fault = fault if fault in self.switches.faults else None
        try:
            if session and session.expired:
                raise _error_for("expired-token", call)
            if not fault or fault.error == "lost-reply":
                response = self._answer(request, call, session)
            if fault:
                raise _error_for(fault.error, call)
        except AwsError as error:
            return call.refuse(error)
        return response

    def _answer(self, request: Request, call: Call, session: Session | None) -> Response:
        is_classic = call.arguments.get("Version") == "2012-06-01"  # it has ELB's name, and a model of its own
        stand_in = None if is_classic else self._stand_ins.get(call.service)
        stand_in = self._traffic if call.name == "monitoring:GetMetricData" else stand_in
        if call.name == "sts:GetCallerIdentity" and session:
            return self._checked(call, session.identity)
        if ours := getattr(stand_in, call.operation, None):
            call.check()
            cluster = call.arguments.get("name") or call.arguments.get("clusterName", CLUSTER)
            if cluster != CLUSTER:
                raise AwsError(404, "ResourceNotFoundException", f"No cluster found for name: {cluster}.")
            try:
                with self.state:
                    if (answer := ours(call.arguments)) is not None:
                        return self._checked(call, answer)
            except AwsError as error:
                self._note(call.breaches_in(error))
                raise

        body, status, headers = run_wsgi_app(
            self._moto, request.environ | {"wsgi.input": io.BytesIO(request.get_data())}, buffered=True
        )
        response = Response(body, status, headers)
        if response.status_code != 200 or not (amend := getattr(stand_in, f"amend_{call.operation}", None)):
            return response
        motos_own = call.breaches_in(answer := call.read(response))
        with self.state:
            amend(call.arguments, answer)
            self._note(call.breaches_in(answer) - motos_own)
            return call.write(answer)

    def _checked(self, call: Call, answer: Json) -> Response:
        self._note(call.breaches_in(answer))
        return call.write(answer)

    def _note(self, breaches: set[str]) -> None:
        for breach in breaches - self._breaches:
            log.warning("A stand-in's answer does not fit botocore's model. %s", breach)
        self._breaches |= breaches

    def advance(self) -> None:
        with self.state:
            self.alarms.evaluate()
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
            case "age-experiments":
                self.fis.age(body["seconds"])
            case "autoshift":
                self.arc.impair(body["zone_id"])
            case "log-out":
                self.sts.expire_all()
            case "reservation":
                self.ec2.reservations[body["CapacityReservationId"]] |= body
            case "switches":
                self._switch(msgspec.to_builtins(self.switches) | body)
                return json_response(msgspec.to_builtins(self.switches))
            case "reset":
                self._switch({})
                for stand_in in (self.alarms, self.arc, self.ec2, self.eks, self.fis, self.groups, self.instances):
                    stand_in.reset()
                self._calls.clear()
                breaches, self._breaches = self._breaches, set()
                return json_response({"breaches": sorted(breaches)})
            case _:
                return json_response({"message": f"No such control: {action}"}, 404)
        return json_response({})

    def _switch(self, values: Json) -> None:
        for name, value in msgspec.structs.asdict(msgspec.convert(values, Switches)).items():
            setattr(self.switches, name, value)


def _error_for(fault: str, call: Call) -> AwsError:
    status, code, message = _FAULTS_BY_PROTOCOL.get((fault, call.protocol), _FAULTS[fault])
    return AwsError(status, code, message.format(call=call.name))
