"""Pages on what can be added to a request's way: compression, context sources, guardrails and plugins."""

from typing import Any

from msgspec import inspect

from omniroute.base.errors import not_found
from omniroute.compression.options import MODES
from omniroute.context.options import KINDS, ServiceOptions
from omniroute.web.dashboard.api import api, tool
from omniroute.web.dashboard.forms import Form
from omniroute.web.dashboard.pages import Done, Facts, link, page


async def set_compression(form: Form) -> Done:
    changes = form.changes(enabled=form.flag("enabled"), defaultMode=form.text("defaultMode"))
    if "defaultMode" in changes:
        changes["compressionComboId"] = None  # A named pipeline would come before the mode.
    await api("PATCH", "/settings/compression", changes)
    return Done("Compression is saved.")


async def preview(form: Form) -> Facts:
    form.required("text")
    text = form.shown("text").replace("\r\n", "\n")  # Browsers send every line end so.
    sample = {"text": text, "command": form.text("command"), "mode": form.text("mode")}
    found: Facts = await api("POST", "/context/preview", sample)
    return found


@page("/compression", set_compression, preview)
async def compression() -> Facts:
    savings, settings = await api("GET", "/context/analytics", since="30d"), await api("GET", "/settings/compression")
    return {"savings": savings, "settings": settings, "modes": MODES}


@page("/sources")
async def sources() -> Facts:
    return {**await api("GET", "/settings/sources"), "kinds": KINDS}


def _inputs(source: str) -> dict[str, str]:
    """Each setting's name, and which of a form's readers reads it."""

    def reader(kind: Any) -> str:
        kind = next(each for each in getattr(kind, "types", [kind]) if not isinstance(each, inspect.NoneType))
        readers: dict[type, str] = {inspect.BoolType: "flag", inspect.VarTupleType: "lines", inspect.StrType: "text"}
        return readers.get(type(kind), "number")

    options: Any = inspect.type_info(KINDS[source].options)
    token = {"token": "text"} if issubclass(KINDS[source].options, ServiceOptions) else {}
    return token | {field.encode_name: reader(field.type) for field in options.fields}


async def set_source(form: Form, name: str) -> Done:
    changes = form.changes(**{field: getattr(form, reader)(field) for field, reader in _inputs(name).items()})
    return Done((await api("POST", f"/settings/{name}", changes))["message"], link("sources"))


async def remove_source(form: Form, name: str) -> Done:
    return Done((await api("DELETE", f"/settings/{name}"))["message"], link("sources"))


@page("/sources/<name>", set_source, remove_source)
async def source(name: str) -> Facts:
    if name not in KINDS:
        raise not_found("There is no such source.")
    return {"it": await api("GET", f"/settings/{name}"), "inputs": _inputs(name), "kind": KINDS[name]}


async def approve(form: Form) -> Done:
    approved = (await api("POST", f"/approvals/{form.subject}"))["approvals"]
    return Done(f"Approved {', '.join(each['name'] for each in approved)}.")


async def revoke(form: Form) -> Done:
    return Done(f"Revoked {', '.join((await api('DELETE', f'/approvals/{form.subject}'))['revoked'])}.")


async def switch_plugin(form: Form) -> Done:
    return Done(
        (await tool("plugin_activate" if form.flag("on") else "plugin_deactivate", name=form.subject))["message"]
    )


async def set_guardrails(form: Form) -> Done:
    names = "piiRequests", "piiReplies", "injection", "visionBridgeModel"
    await api("PATCH", "/guardrails", form.changes(**{name: form.text(name) for name in names}))
    return Done("The guardrails are saved.")


@page("/extensions", approve, revoke, switch_plugin, set_guardrails)
async def extensions() -> Facts:
    return {**await api("GET", "/approvals"), **await api("GET", "/plugins"), "rails": await api("GET", "/guardrails")}


PAGES = (compression, sources, source, extensions)
