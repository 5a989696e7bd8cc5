"""Google's error bodies."""

from typing import Any

# HTTP code: the usual canonical status, its gRPC number and the older APIs' reason.
_USUAL = {
    400: ("INVALID_ARGUMENT", 3, "badRequest"),
    401: ("UNAUTHENTICATED", 16, "authError"),
    403: ("PERMISSION_DENIED", 7, "forbidden"),
    404: ("NOT_FOUND", 5, "notFound"),
    409: ("ALREADY_EXISTS", 6, "alreadyExists"),
    412: ("FAILED_PRECONDITION", 9, "conditionNotMet"),
    429: ("RESOURCE_EXHAUSTED", 8, "rateLimitExceeded"),
    500: ("INTERNAL", 13, "backendError"),
    501: ("UNIMPLEMENTED", 12, "notImplemented"),
    502: ("UNAVAILABLE", 14, "backendError"),
    503: ("UNAVAILABLE", 14, "backendError"),
}
_NUMBERS = {status: number for status, number, _ in _USUAL.values()} | {"ABORTED": 10}


class ApiError(Exception):
    """A refusal. `reason` goes in `errors[]`, and `info` is the upper-case reason of an ErrorInfo detail."""

    def __init__(
        self, code: int, message: str, *, status: str = "", reason: str = "", info: str = "", **metadata: str
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.status = status or _USUAL[code][0]
        self.reason = reason or _USUAL[code][2]
        self.info = info
        self.metadata = metadata

    def body(self, *, with_status: bool = True, with_reasons: bool = True) -> dict[str, Any]:
        error: dict[str, Any] = {"code": self.code, "message": self.message}
        if with_reasons:
            domain = "usageLimits" if self.reason in ("rateLimitExceeded", "quotaExceeded") else "global"
            error["errors"] = [{"domain": domain, "message": self.message, "reason": self.reason}]
        if with_status:
            error["status"] = self.status
        if self.info:
            detail = {"reason": self.info, "domain": "googleapis.com", "metadata": self.metadata}
            error["details"] = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", **detail}]
        return {"error": error}

    def rpc(self) -> dict[str, Any]:
        """The form that a failed operation carries."""
        return {"code": _NUMBERS[self.status], "message": self.message}


def require(condition: object, message: str, reason: str = "") -> None:
    if not condition:
        raise ApiError(400, message, reason=reason)


def precondition(message: str, info: str = "") -> ApiError:
    return ApiError(400, message, status="FAILED_PRECONDITION", reason="failedPrecondition", info=info)


def aborted(message: str) -> ApiError:
    return ApiError(409, message, status="ABORTED", reason="aborted")


def unsupported(what: str) -> ApiError:
    return ApiError(501, f"The sandbox does not emulate {what}.")
