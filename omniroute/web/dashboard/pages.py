"""How a page is declared and drawn. Its forms are sent to its own address, each with the name of an action."""

import secrets
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import quote

import trio
from attrs import Factory, frozen
from jinja2 import Environment, PackageLoader, StrictUndefined
from quart import Response, request

from omniroute.base.errors import Refusal, invalid
from omniroute.base.faults import as_refusal
from omniroute.base.lru import SizedLru
from omniroute.web.dashboard.forms import Form
from omniroute.web.dashboard.wording import FILTERS

ROOT = "/dashboard"
Facts = dict[str, Any]


class Done(NamedTuple):
    message: str
    next_path: str | None = None
    secret: str | None = None
    """Shown once."""
    request_id: str | None = None
    result: Facts | None = None


Action = Callable[..., Awaitable[Done | Facts]]
"""Takes the form and the address's parts. If it is harmless to repeat, it may give just a `result` to show."""


class Page(NamedTuple):
    rule: str
    template: str
    gather: Callable[..., Awaitable[Facts]]
    actions: Mapping[str, Action]


def page(rule: str, *actions: Action) -> Callable[[Callable[..., Awaitable[Facts]]], Page]:
    """The function gathers what the template of its name shows."""
    return lambda gather: Page(rule, gather.__name__, gather, {each.__name__: each for each in actions})


def link(*parts: str) -> str:
    return "/".join([ROOT, *(quote(part, safe="") for part in parts)])


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(FILTERS)
    templates.globals.update(link=link, blank=Form())
    return templates


async def draw(template: str, status: int = 200, /, **facts: Any) -> Response:
    """In a thread, since compiling a template or filling a long table takes tens of milliseconds."""
    shared = {"sent": Form(), "done": None, "result": None, "path": request.path, "signed_in": True}
    text = await trio.to_thread.run_sync(lambda: _templates().get_template(f"{template}.html").render(shared | facts))
    return Response(text, status)


@frozen
class PageServer:
    _notices: SizedLru[str, Done] = Factory(lambda: SizedLru(1 << 20))

    async def serve(self, shown: Page, /, **parts: str) -> Response:
        if request.method != "POST":
            done = self._notices.get(id := request.args.get("done", ""))
            self._notices.remove(id)
            return await draw(shown.template, **await shown.gather(**parts), done=done)
        form, status, result = Form(await request.form), 200, None
        try:
            if (action := shown.actions.get(form.required("do"))) is None:
                raise invalid("do", "names no action of this page")
            if isinstance(result := await action(form, **parts), Done):
                self._notices.put(id := secrets.token_urlsafe(12), result, 1000 + len(result.message))
                return Response("", 303, {"location": f"{result.next_path or quote(request.path)}?done={id}"})
        except Exception as error:
            form.refusal = as_refusal(error)
            status = form.refusal.status
        return await draw(shown.template, status, **await shown.gather(**parts), sent=form, result=result)


async def draw_refusal(refusal: Refusal) -> Response:
    return await draw("refusal", refusal.status, message=refusal.message, signed_in=refusal.status != 401)
