"""What a measurement yields: a figure, or the reason why there is none."""

from attrs import frozen


class WrongReplyError(Exception):
    """A contender answered wrongly or not at all, so its timing would mean nothing."""


class NotServedError(Exception):
    """A contender does not have the route, tool or command."""


@frozen
class Row:
    name: str
    unit: str

    @property
    def more_is_better(self):
        return self.unit == "requests/s"


@frozen
class Result:
    value: float | None = None
    status: str = "ok"
    reason: str | None = None


NOT_SERVED = Result(status="not served")
FAULTS = (WrongReplyError, OSError)


def failed(fault):
    return Result(status="failed", reason=str(fault) or repr(fault))


def attempt(measure, *args):
    try:
        return Result(measure(*args))
    except NotServedError:
        return NOT_SERVED
    except FAULTS as fault:
        return failed(fault)


def expect(condition, complaint):
    if not condition:
        raise WrongReplyError(complaint)
