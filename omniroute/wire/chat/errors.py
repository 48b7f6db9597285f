"""Our refusals as an OpenAI client expects them."""

from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.wire.sse import encode_frames

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(refusal: Refusal) -> bytes:
    kind = _TYPES.get(refusal.status, "invalid_request_error" if refusal.status < 500 else "server_error")
    error = {"message": refusal.message, "type": kind, "param": refusal.field, "code": refusal.code}
    return jsonio.encode({"error": {**error, **refusal.details}})


def error_event(refusal: Refusal) -> bytes:
    return encode_frames([(None, error_body(refusal))])
