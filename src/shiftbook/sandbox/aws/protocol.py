"""Routes and checks rest-json requests with botocore's own service models."""

import json
import re
from typing import Any, NamedTuple
from urllib.parse import unquote

import botocore.session
from botocore.model import OperationModel, Shape
from werkzeug import Request, Response

Json = dict[str, Any]


class AwsError(Exception):
    def __init__(self, status: int, code: str, message: str, **fields: str) -> None:
        self.status, self.code, self.message, self.fields = status, code, message, fields

    def as_json(self) -> Response:
        body = {"message": self.message, "__type": self.code, **self.fields}
        return json_response(body, self.status, {"x-amzn-ErrorType": self.code})

    def as_xml(self, service: str) -> Response:
        error = f"<Error><Code>{self.code}</Code><Message>{self.message}</Message></Error>"
        body = xml("Response", xml("Errors", error)) if service == "ec2" else xml("ErrorResponse", error)
        return Response(body, self.status, mimetype="text/xml")


def json_response(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(body), status, headers, mimetype="application/json")


def xml(tag: str, content: str) -> str:
    return f"<{tag}>{content}</{tag}>"


class Call(NamedTuple):
    operation: OperationModel
    arguments: Json

    @property
    def success(self) -> int:
        return int(self.operation.http.get("responseCode", 200))

    def check(self) -> None:
        """botocore sends values that break a pattern, a maximum or an enum. The real service refuses them."""
        if self.operation.input_shape:
            _check(self.arguments, self.operation.input_shape, "request")


class Routes:
    def __init__(self, service: str) -> None:
        model = botocore.session.get_session().get_service_model(service)
        operations = [model.operation_model(name) for name in model.operation_names]
        patterns = (re.sub(r"\{(\w+)\+?\}", r"(?P<\1>[^/]+)", operation.http["requestUri"]) for operation in operations)
        self._routes = list(zip(map(re.compile, patterns), operations, strict=True))

    def match(self, request: Request) -> Call | None:
        path = request.environ["RAW_URI"].partition("?")[0]  # PATH_INFO has decoded the slash inside an ARN
        for pattern, operation in self._routes:
            if operation.http["method"] == request.method and (found := pattern.fullmatch(path)):
                members = operation.input_shape.members if operation.input_shape else {}
                names = {shape.serialization.get("name"): name for name, shape in members.items()}
                in_path = {names.get(name, name): unquote(value) for name, value in found.groupdict().items()}
                return Call(operation, json.loads(request.get_data() or "{}") | request.args.to_dict() | in_path)
        return None


def _check(value: Any, shape: Any, name: str) -> None:
    def refuse(why: str, reason: str = "") -> AwsError:
        reason = reason or {"expiresIn": "InvalidExpiresIn", "status": "InvalidStatus"}.get(name, "")
        return AwsError(400, "ValidationException", f"{name} {why}", **({"reason": reason} if reason else {}))

    assert isinstance(shape, Shape)
    limits: Json = dict(shape.metadata)
    if shape.type_name == "structure":
        for member in limits.get("required", ()):
            if member not in value:
                raise refuse(f"lacks {member}", "MissingValue")
        for member in value.keys() & shape.members.keys():  # type: ignore[attr-defined]
            _check(value[member], shape.members[member], member)  # type: ignore[attr-defined]
    elif shape.type_name == "list":
        for item in value:
            _check(item, shape.member, name)  # type: ignore[attr-defined]
    if shape.type_name in ("string", "list", "integer"):
        size = int(value) if shape.type_name == "integer" else len(value)
        if not limits.get("min", size) <= size <= limits.get("max", size):
            raise refuse("is out of range")
    if "pattern" in limits and not re.fullmatch(limits["pattern"], value):
        raise refuse(f"must match {limits['pattern']}")
    if "enum" in limits and value not in limits["enum"]:
        raise refuse(f"must be one of {limits['enum']}")
