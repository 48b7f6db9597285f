"""Turns the document's providers and models into events."""

from typing import Any

from attrs import evolve

from omniroute.base import jsonio
from omniroute.base.errors import invalid
from omniroute.providers.registry import MAX_MODELS, MAX_PROVIDERS, check_room, erasures, new_key_name, split_target
from omniroute.providers.roster import (
    FIRST_KEY,
    NOTHING_DECLARED,
    ModelDeclared,
    ModelForgotten,
    Provider,
    ProviderKey,
    ProviderRemoved,
    ProviderSaved,
)
from omniroute.providers.specs import ModelSpec, ProviderChanges
from omniroute.setup.document import ProviderEntry, ProviderKeyEntry, Table
from omniroute.setup.plan import Plan
from omniroute.setup.tables import at, dotted, strictly


def plan_providers(plan: Plan, entries: Table) -> None:
    keeper = plan.subjects.providers
    stored = plan.draft.state(keeper).stored
    for name in plan.lacking(stored, entries):
        plan.draft.add(keeper, [ProviderRemoved(name, plan.caller.id), *erasures(stored[name], None)])
    for name, given in entries.items():
        with at(dotted("providers", name), name=""):
            if (new := _provider(plan, name, old := stored.get(name), given)) != old:
                check_room(plan.draft.state(keeper).stored, name, MAX_PROVIDERS, "providers")
                plan.draft.add(keeper, [ProviderSaved(new, plan.caller.id), *erasures(old, new)])


def _provider(plan: Plan, name: str, old: Provider | None, given: Any) -> Provider:
    keeper, wanted = plan.subjects.providers, plan.wanted("providers", old, given)
    entry = strictly(wanted, ProviderEntry)
    if old and (entry.preset, entry.kind, entry.base_url) == (old.preset_name, old.kind, old.base_url):
        provider = Provider(name, old.kind, old.base_url, old.preset_name, ())
    else:  # Another vendor's key must not go to the old vendor's address.
        address = given if old and entry.preset != old.preset_name else wanted
        provider = keeper.blank(name, entry.preset, address.get("kind"), address.get("baseUrl"))
    moved = bool(old and old.base_url != provider.base_url)

    def secret(field: str, variable: str | None, stored_id: str | None) -> str | None:
        if variable is None:
            return None
        if (found := plan.secret(field, variable, stored_id, resealed=moved)) is None and moved:
            raise invalid(field, "must be given again, since baseUrl names another address")
        return found

    stored_id = old.proxy_id if old and entry.proxy_env else None
    proxy = secret("proxyEnv", entry.proxy_env, stored_id)
    changes = jsonio.convert({**wanted, "proxy": proxy}, ProviderChanges)
    provider = keeper.changed(evolve(provider, proxy_id=stored_id), "", changes, plan.draft.side)

    for key_name, fields in ({FIRST_KEY: {}} if entry.keys is None else entry.keys).items():
        with at(dotted("keys", key_name), name="label"):
            key, old_key = strictly(fields, ProviderKeyEntry), old and old.key(key_name)
            if not old_key and new_key_name(provider, key_name) != key_name:
                raise invalid(None, "a key's name is 1 to 40 small letters, digits, '_', '.' or '-'")
            stored_id = old_key.secret_id if old_key and key.api_key_env else None
            api_key = secret("apiKeyEnv", key.api_key_env, stored_id)
            changes = jsonio.convert({**fields, "name": key.label, "apiKey": api_key}, ProviderChanges)
            provider = evolve(provider, keys=(*provider.keys, ProviderKey(key_name, stored_id)))
            provider = keeper.changed(provider, key_name, changes, plan.draft.side)
    # The order of keys that are there already is no part of the document.
    places = {key.name: place for place, key in enumerate(old.keys if old else ())}
    return evolve(provider, keys=tuple(sorted(provider.keys, key=lambda key: places.get(key.name, len(places)))))


def plan_models(plan: Plan, entries: Table) -> None:
    keeper = plan.subjects.providers
    declared = plan.draft.state(keeper).models
    plan.draft.add(keeper, [ModelForgotten(target, plan.caller.id) for target in plan.lacking(declared, entries)])
    for target, given in entries.items():
        with at(dotted("models", target)):
            if "/".join(split_target(target, field="")) != target:
                raise invalid(None, "has spaces around its name")
            wanted = plan.wanted("models", declared.get(target), given)
            if "model" in wanted:
                raise invalid("model", "is not a known field")
            facts = strictly({**wanted, "model": target}, ModelSpec).over(NOTHING_DECLARED)
            if facts != declared.get(target):
                check_room(plan.draft.state(keeper).models, target, MAX_MODELS, "models")
                plan.draft.add(keeper, [ModelDeclared(target, facts, plan.caller.id)])
