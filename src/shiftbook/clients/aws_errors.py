"""The translation of botocore's errors into Shiftbook's. It goes by their codes, since statuses differ by service."""

from botocore import exceptions

from shiftbook.errors import ApiError, Denied, LoggedOut, NotFound, Transient

EXPIRED = {"ExpiredToken", "ExpiredTokenException", "RequestExpired"}
_UNKNOWN_KEYS = {"AuthFailure", "InvalidAccessKeyId", "InvalidClientTokenId", "UnrecognizedClientException"}
_DENIED = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
_TRANSIENT = {
    "AWS.SimpleQueueService.QueueDeletedRecently",
    "ConcurrentModificationException",
    "ConcurrentModification",
    "RequestLimitExceeded",
    "ResourceContention",
    "ResourceInUseException",
    "ScalingActivityInProgress",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
}
_NOT_FOUND = {
    "AWS.SimpleQueueService.NonExistentQueue",
    "QueueDoesNotExist",
    "LoadBalancerNotFound",
    "NoSuchEntity",
    "ResourceNotFound",
    "ResourceNotFoundException",
    "TargetGroupNotFound",
}
# botocore raises a RuntimeError for keys that it knows have expired.
RAISED = (exceptions.BotoCoreError, exceptions.ClientError, RuntimeError)


def translate(error: Exception, call: str, profile: str | None) -> Exception:
    flag = f" --profile {profile}" if profile else ""
    match error:
        case exceptions.ClientError():
            return _refusal(error, call)
        case RuntimeError():
            return LoggedOut("The AWS credentials have expired.") if "expired" in str(error) else error
        case exceptions.NoCredentialsError():
            return Denied("No AWS credentials. Log in, or set AWS_PROFILE.")
        case exceptions.SSOError() | exceptions.TokenRetrievalError():
            return LoggedOut(f"The SSO login has ended, and `aws sso login{flag}` renews it.")
        case exceptions.LoginError():
            return LoggedOut(f"The AWS login has ended, and `aws login{flag}` renews it.")
        case exceptions.CredentialRetrievalError() | exceptions.RefreshWithMFAUnsupportedError():
            return LoggedOut(f"{str(error).strip().rstrip('.')}.")
        case exceptions.ConnectionError() | exceptions.HTTPClientError():
            return Transient(f"Cannot reach AWS for {call}. {str(error).rstrip('.')}.")
    return ApiError(f"Cannot call AWS for {call}. {str(error).rstrip('.')}.")


def _refusal(error: exceptions.ClientError, call: str) -> ApiError:
    code = error.response.get("Error", {}).get("Code", "")
    said = error.response.get("Error", {}).get("Message", "").rstrip(".")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    reason = str(error.response.get("reason") or code)
    call = call if call.endswith(error.operation_name) else error.operation_name  # which got the credentials for it
    message = f"AWS refused {call} ({code})" + (f": {said}." if said else ".")
    if code in EXPIRED | _UNKNOWN_KEYS:
        return LoggedOut(message, status, reason)
    if code in _TRANSIENT or status == 429 or status >= 500:
        return Transient(message, status, reason)
    if code in _NOT_FOUND:
        return NotFound(message, status, reason)
    return (Denied if code in _DENIED or status in (401, 403) else ApiError)(message, status, reason)
