"""Pages on where requests can go: providers, their models, and combos."""

from typing import get_args

from omniroute.base.errors import Refusal, invalid
from omniroute.context.outside import present
from omniroute.providers.presets import PRESETS
from omniroute.routing.strategies import Strategy
from omniroute.web.dashboard.api import api, tool
from omniroute.web.dashboard.forms import Form
from omniroute.web.dashboard.pages import Done, Facts, link, page
from omniroute.wire.kinds import Kind

TEST_PROMPT = "Say OK."
_STRATEGIES = get_args(Strategy)


async def add_provider(form: Form) -> Done:
    fields = {name: form.text(name) for name in ("baseUrl", "kind", "apiKey")}
    name = (await api("POST", "/providers", {"name": form.required("name"), **fields}))["node"]["name"]
    return Done(f"Added {name}. Test it below, then put its models in a combo.", link("providers", name))


@page("/providers", add_provider)
async def providers() -> Facts:
    choices = {"presets": PRESETS, "kinds": get_args(Kind)}
    return {**await api("GET", "/provider-nodes"), "status": await api("GET", "/status"), **choices}


async def test_model(form: Form, name: str) -> Done:
    target, messages = _target(form, name), [{"role": "user", "content": TEST_PROMPT}]
    found = await tool("route_request", model=target, messages=messages)
    return Done(f"It answered: {found['response']['content'][:200]}", request_id=found["requestId"])


async def edit_provider(form: Form, name: str) -> Done:
    numbers = {field: form.number(field) or 0 for field in ("maxConcurrent", "firstOutputTimeout", "idleTimeout")}
    await api("PATCH", f"/providers/{name}", form.changes(**numbers))
    return Done("The limits are saved.")


async def save_key(form: Form, name: str) -> Done:
    """A key of a name that exists is replaced."""
    label, secret = form.required("name"), form.required("apiKey")
    keys = (await api("GET", "/providers", provider=name))["connections"]
    if known := next((each for each in keys if label in (each["name"], each["id"].partition(":")[2])), None):
        await api("PATCH", f"/providers/{known['id']}", {"apiKey": secret})
    else:
        await api("POST", "/providers", {"provider": name, "name": label, "apiKey": secret})
    return Done(f"The key {label} is {'replaced' if known else 'added'}.")


async def switch_key(form: Form, name: str) -> Done:
    await api("PATCH", f"/providers/{form.subject}", {"isActive": form.flag("on")})
    return Done(f"{form.subject} is {'on' if form.flag('on') else 'off'}.")


async def remove_key(form: Form, name: str) -> Done:
    return Done((await api("DELETE", f"/providers/{form.subject}"))["message"])


async def set_model(form: Form, name: str) -> Done:
    facts = present({field: form.number(field) for field in ("inputPrice", "outputPrice", "cachedPrice", "context")})
    if not facts:
        raise invalid("inputPrice", "give a price, or the context")
    return Done(f"Saved {(await api('PATCH', '/models', {'model': _target(form, name), **facts}))['model']}.")


async def forget_model(form: Form, name: str) -> Done:
    return Done((await api("DELETE", f"/models/{form.subject}"))["message"])


async def reset_provider(form: Form, name: str) -> Done:
    return Done((await api("POST", f"/providers/{name}/reset"))["message"])


async def remove_provider(form: Form, name: str) -> Done:
    return Done((await api("DELETE", f"/providers/{name}"))["message"], link("providers"))


def _target(form: Form, provider: str) -> str:
    return f"{provider}/{form.required('model').removeprefix(f'{provider}/')}"


_KEY_ACTIONS, _MODEL_ACTIONS = (save_key, switch_key, remove_key), (test_model, set_model, forget_model)


@page("/providers/<name>", edit_provider, reset_provider, remove_provider, *_KEY_ACTIONS, *_MODEL_ACTIONS)
async def provider(name: str) -> Facts:
    return {
        "node": (await api("GET", f"/providers/{name}"))["node"],
        "status": await api("GET", "/status"),
        "keys": (await api("GET", "/providers", provider=name))["connections"],
        "models": [each for each in (await api("GET", "/models"))["models"] if each["model"].startswith(f"{name}/")],
    }


async def create_combo(form: Form) -> Done:
    fields = {"name": form.required("name"), "strategy": form.text("strategy"), "models": form.lines("models")}
    made = await api("POST", "/combos", fields)
    return Done(f"Created {made['name']}. Clients can now ask for it as their model.", link("combos", made["id"]))


@page("/combos", create_combo)
async def combos() -> Facts:
    return {"combos": (await api("GET", "/combos"))["combos"], "strategies": _STRATEGIES}


async def edit_combo(form: Form, id: str) -> Done:
    fields = {"name": form.required("name"), "strategy": form.text("strategy"), "isActive": form.flag("isActive")}
    if changes := form.changes(**fields):
        await api("PATCH", f"/combos/{id}", changes)
    return Done("The combo is saved.")


async def add_member(form: Form, id: str) -> Done:
    members = (await api("GET", f"/combos/{id}"))["models"]
    new = {"model": form.required("models"), "weight": form.number("weight") or 0}
    known = next((each for each in members if each.get("model") == new["model"] and "connectionId" not in each), None)
    known.update(new) if known else members.append(new)
    await api("PATCH", f"/combos/{id}", {"models": members})
    return Done(f"{new['model']} {'has its new weight' if known else 'is added'}.")


async def move_member(form: Form, id: str) -> Done:
    """With no place to go to, it is taken out. Members are known by place, so the page must be current."""
    found = await api("GET", f"/combos/{id}")
    members, ids = found["models"], [each["id"] for each in found["models"]]
    if form.text("seen") != found["updatedAt"] or form.subject not in ids:
        raise Refusal(409, "conflict", "The combo was changed elsewhere. This is how it is now.")
    moved = members.pop(ids.index(form.subject))
    if (place := form.number("to")) is not None:
        members.insert(int(place), moved)
    await api("PATCH", f"/combos/{id}", {"models": members})
    return Done(f"{moved.get('model') or moved['comboName']} is {'taken out' if place is None else 'moved'}.")


async def test_combo(form: Form, id: str) -> Done:
    return Done(
        "Each member was sent a short prompt.", result=await tool("test_combo", comboId=id, testPrompt=TEST_PROMPT)
    )


async def remove_combo(form: Form, id: str) -> Done:
    await api("DELETE", f"/combos/{id}")
    return Done("The combo is removed.", link("combos"))


@page("/combos/<id>", edit_combo, add_member, move_member, test_combo, remove_combo)
async def combo(id: str) -> Facts:
    known = [each["model"] for each in (await api("GET", "/models"))["models"]]
    return {"it": await api("GET", f"/combos/{id}"), "strategies": _STRATEGIES, "known_models": known}


PAGES = (providers, provider, combos, combo)
