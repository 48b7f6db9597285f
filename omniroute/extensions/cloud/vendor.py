"""What every vendor is asked to do, and how it says that it cannot."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from omniroute.base.errors import Refusal, invalid
from omniroute.context.outside import Outside, Reply, Request, present
from omniroute.context.sources import Source
from omniroute.extensions.cloud.tasks import Activity, Order, Repository, Status, Task
from omniroute.wire.prompt import Json

T = TypeVar("T")
MAX_PAGES = 50


class Started(Struct):
    id: str
    url: str | None


class Progress(Struct):
    status: Status
    vendor_status: str
    activities: list[Activity]
    pr_url: str | None = None
    summary: str | None = None
    error: str | None = None


class Vendor(ABC):
    name: ClassVar[str]
    can: ClassVar[tuple[str, ...]] = ()
    """Which of `planApprovalRequired` and `environment` it honours."""

    def __init__(self, outside: Outside, source: Source[Any]) -> None:
        self._outside = outside
        self._source = source

    def check(self, order: Order) -> None:
        if order.options.plan_approval_required and "planApprovalRequired" not in self.can:
            raise invalid("options.planApprovalRequired", f"{self.name}'s API has no call that approves a plan")
        if order.options.environment and "environment" not in self.can:
            raise invalid("options.environment", f"cannot be passed to {self.name}. Set it up at their site")

    @abstractmethod
    async def prepare(self, order: Order) -> Json:
        """The body for `start`. It changes nothing at the vendor."""

    @abstractmethod
    async def start(self, body: Json) -> Started: ...

    @abstractmethod
    async def read(self, task: Task) -> Progress: ...

    @abstractmethod
    async def message(self, task: Task, text: str) -> list[Activity]:
        """Gives the activities that `read` will not."""

    @abstractmethod
    async def cancel(self, task: Task) -> None:
        """Returns only if the vendor accepted it."""

    @abstractmethod
    async def repositories(self) -> list[Repository]: ...

    @abstractmethod
    async def ping(self) -> None: ...

    async def approve(self, task: Task) -> None:
        raise unsupported(f"{self.name}'s API has no call that approves a plan. Send a message instead.")

    @property
    def _headers(self) -> Mapping[str, str]:
        return self._source.bearer

    async def _call(self, method: str, path: str, fields: Json | None = None) -> Reply:
        query, body = (fields, None) if method == "GET" else (None, None if fields is None else present(fields))
        request = Request(method, self._source.options.base_url + path, self._headers, query, body)
        return await self._outside.call(self.name, request, within_s=30 if method == "GET" else 90)

    async def _pages(self, path: str, query: Json, cursor: tuple[str, str], rows: Callable[[Any], list[T]]) -> list[T]:
        """`cursor` names the parameter that asks for a page, and the field that points to the next."""
        found: list[T] = []
        after = None
        for _ in range(MAX_PAGES):
            reply = await self._call("GET", path, query | {cursor[0]: after})
            page, after = reply.read(lambda body: (rows(body), body.get(cursor[1])))
            found += page
            if not after:
                return found
        raise Refusal(502, "too_large", f"{self.name}'s list has more than the limit of {MAX_PAGES} pages.")


def unsupported(message: str) -> Refusal:
    return Refusal(501, "unsupported", message)


def job(task: Task) -> str:
    """The vendor's id as one piece of a path."""
    assert task.external_id is not None
    return quote(task.external_id, safe="")


def shaped(type: type[T], *values: object) -> T:
    """A struct of a vendor's values. One of the wrong type raises `TypeError`, which `Reply.read` reports."""
    try:
        return msgspec.convert(msgspec.to_builtins(type(*values)), type)
    except msgspec.ValidationError as error:
        raise TypeError from error
