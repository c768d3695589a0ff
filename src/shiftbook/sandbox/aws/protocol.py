"""Reads calls and writes their answers, by botocore's own service models."""

import json
import re
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.sax.saxutils import escape

import botocore.session
from botocore.parsers import create_parser
from werkzeug import Request, Response

from shiftbook.sandbox.aws.shapes import as_json, as_xml, breaches, xml

Json = dict[str, Any]

_REST = ("arc-zonal-shift", "eks", "elasticfilesystem", "es", "fis", "kafka", "mq")
# Where a signature has another name.
_MODELS = {"elasticfilesystem": "efs", "elasticloadbalancing": "elbv2", "es": "opensearch", "monitoring": "cloudwatch"}
_PLACEHOLDER = re.compile(r"\{([\w-]+)\+?\}")  # in the path of an operation
_REASONS = {"expiresIn": "InvalidExpiresIn", "status": "InvalidStatus"}


class AwsError(Exception):
    def __init__(self, status: int, code: str, message: str, **fields: str) -> None:
        self.status, self.code, self.message, self.fields = status, code, message, fields


def json_response(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(body), status, headers, mimetype="application/json")


class Call(NamedTuple):
    service: str
    operation: str
    protocol: str  # rest-json, json, query or ec2
    arguments: Json  # flat, like Tags.member.1.Key, in the last two

    @property
    def name(self) -> str:
        return f"{self.service}:{self.operation}"

    @property
    def model(self) -> Any:
        return _service_model(self.service).operation_model(self.operation)

    def check(self) -> None:
        """Refuses a value that breaks a pattern, a maximum or an enum, as AWS does. botocore would send it."""
        shape = self.model.input_shape
        for member, how in breaches(self.arguments, shape, "request") if shape and "json" in self.protocol else ():
            reason = "MissingValue" if how.startswith("lacks") else _REASONS.get(member)
            raise AwsError(400, "ValidationException", f"{member} {how}", **({"reason": reason} if reason else {}))

    def breaches_in(self, answer: Json | AwsError) -> set[str]:
        shape = self.model.output_shape
        if isinstance(answer, AwsError):
            shape = next((found for found in self.model.error_shapes if found.error_code == answer.code), None)
            if shape is None:  # the models of query services leave out the errors that all calls share
                return {f"{self.name} has no error {answer.code}"} if "json" in self.protocol else set()
            answer = {"message": answer.message, **answer.fields}
        return {f"{self.name}: {member} {how}" for member, how in breaches(answer, shape, "answer")} if shape else set()

    def write(self, answer: Json) -> Response:
        shape = self.model.output_shape
        if "json" in self.protocol:
            return json_response(as_json(answer, shape) if shape else {}, self.model.http.get("responseCode", 200))
        content = as_xml(answer, shape) if shape else ""
        content = content if self.protocol == "ec2" else xml(f"{self.operation}Result", content)
        return Response(xml(f"{self.operation}Response", content), mimetype="text/xml")

    def read(self, response: Response) -> Json:
        raw = {"body": response.data, "headers": {}, "status_code": response.status_code}
        return dict(create_parser(self.protocol).parse(raw, self.model.output_shape))

    def refuse(self, error: AwsError) -> Response:
        if "json" in self.protocol:
            body = {"message": error.message, "__type": error.code, **error.fields}
            return json_response(body, error.status, {"x-amzn-ErrorType": error.code})
        text = xml("Error", xml("Code", error.code) + xml("Message", escape(error.message)))
        wrapped = {"ec2": xml("Response", xml("Errors", text)), "s3": text}.get(self.service)
        return Response(wrapped or xml("ErrorResponse", text), error.status, mimetype="text/xml")


def call_in(request: Request, service: str) -> Call:
    path = request.environ["RAW_URI"].partition("?")[0]  # PATH_INFO has decoded the slash inside an ARN
    for pattern, operation in _routes(service) if service in _REST else ():
        if operation.http["method"] == request.method and (found := pattern.fullmatch(path)):
            members = operation.input_shape.members if operation.input_shape else {}
            names = {shape.serialization.get("name"): name for name, shape in members.items()}
            in_path = zip(_PLACEHOLDER.findall(operation.http["requestUri"]), map(unquote, found.groups()), strict=True)
            given = request.args.to_dict() | dict(in_path)
            numbers = {name for name, shape in members.items() if shape.type_name == "integer"}
            typed = {names.get(name, name): int(value) if name in numbers else value for name, value in given.items()}
            return Call(service, operation.name, "rest-json", json.loads(request.get_data() or "{}") | typed)
    if target := request.headers.get("X-Amz-Target"):
        return Call(service, target.rpartition(".")[2], "json", request.get_json(force=True, silent=True) or {})
    form = request.values.to_dict()
    return Call(service, form.get("Action", request.path), "ec2" if service == "ec2" else "query", form)


@cache
def _service_model(service: str) -> Any:
    return botocore.session.get_session().get_service_model(_MODELS.get(service, service))


@cache
def _routes(service: str) -> list[tuple[re.Pattern[str], Any]]:
    model = _service_model(service)
    operations = map(model.operation_model, model.operation_names)
    return [(re.compile(_PLACEHOLDER.sub("([^/]+)", op.http["requestUri"])), op) for op in operations]
