"""Turns a document into events. Each subject judges its own, by the code that its API uses."""

from typing import Annotated, Any

import msgspec
from attrs import evolve
from msgspec import Meta

from omniroute.access import settings
from omniroute.access.keys import KeyRemoved, KeySaved, KeySpec
from omniroute.base import jsonio
from omniroute.base.errors import invalid, quoted
from omniroute.base.keeper import Keeper, without
from omniroute.compression import options
from omniroute.gateway.guardrails import settings as guardrails
from omniroute.routing.book import ComboRemoved, ComboSaved
from omniroute.routing.combos import ComboSpec, check_nesting, check_reach, following
from omniroute.routing.options import Config
from omniroute.setup.document import ApiKeyEntry, ComboEntry, Document, Table
from omniroute.setup.plan import Plan
from omniroute.setup.plan_providers import plan_models, plan_providers
from omniroute.setup.sections import SECTIONS
from omniroute.setup.tables import at, dotted, strictly

_KEY_FIELDS = msgspec.structs.fields(ApiKeyEntry)
_PIPELINE_ID = Annotated[str, Meta(pattern=r"\A(default-caveman|pipeline_[a-z0-9]{1,64})\Z")]


def plan_document(plan: Plan, table: Table) -> None:
    """What others refer to comes first."""
    document, subjects, draft = strictly(table, Document), plan.subjects, plan.draft
    with at("settings"):
        wanted = _whole(plan, subjects.settings, document.settings)
        draft.add(subjects.settings, settings.settings_changes(draft.state(subjects.settings), wanted, plan.caller))
    plan_providers(plan, document.providers)
    plan_models(plan, document.models)
    _compression(plan, document.compression, document.compression_combos)
    _combos(plan, document.combos)
    _api_keys(plan, document.api_keys)
    with at("guardrails"):
        values, wanted = draft.state(subjects.guardrails), _whole(plan, subjects.guardrails, document.guardrails)
        draft.add(subjects.guardrails, guardrails.guardrail_changes(values, wanted, plan.caller))
    _sources(plan, document.sources)


def _whole(plan: Plan, keeper: Keeper[Any], given: Table) -> Table:
    return {**msgspec.to_builtins(keeper.fold.initial), **given} if plan.prune else given


def _compression(plan: Plan, given_values: Table, entries: Table) -> None:
    keeper = plan.subjects.compression
    state = before = plan.draft.state(keeper)
    defaults = [name for name, given in entries.items() if isinstance(given, dict) and given.get("isDefault")]
    if len(defaults) > 1:
        raise invalid(dotted("compressionCombos", defaults[1], "isDefault"), f"{quoted(defaults[0])} is the default")
    named: set[str] = set()
    for name in sorted(entries, key=lambda name: name not in defaults):
        with at(dotted("compressionCombos", name), name=""):
            given = jsonio.convert(entries[name], dict[str, Any])
            id = jsonio.convert(given["id"], _PIPELINE_ID, at="id") if "id" in given else None
            if "name" in given:
                raise invalid(None, "takes its name from its heading")
            old = state.pipeline(id) or state.pipeline(name)
            if old and old.id in named:
                raise invalid(None, f"has the id or name of {quoted(old.name)}")
            wanted = plan.wanted("compressionCombos", old, given) | {"name": name}
            if old and not defaults:
                wanted.setdefault("isDefault", old.is_default)
            strictly({**wanted, "id": ""}, options.Pipeline)
            new, entry = keeper.stamped(old, wanted, id), SECTIONS["compressionCombos"].entry
            named.add(new.id)
            if not old or entry(old) != entry(new):
                state = state.with_pipeline(old, new)
    default = next(each for each in state.pipelines if each.is_default)
    with at("compression"):
        wanted = {"stackedPipeline": msgspec.to_builtins(default.pipeline)}
        wanted |= plan.wanted("compression", before, given_values)
        if (values := strictly(wanted, options.Values)) != state.values:
            state = state.with_values(values, plan.filters)
    for id in plan.lacking([each.id for each in state.pipelines], {*named, default.id}):
        with at("compressionCombos"):
            state = state.without_pipeline(id)
    if state != before:
        plan.draft.add(keeper, [evolve(state, by=plan.caller.id)])


def _combos(plan: Plan, entries: Table) -> None:
    keeper, draft, by = plan.subjects.combos, plan.draft, plan.caller.id
    before = draft.state(keeper).by_name
    by_id = {combo.id: combo for combo in before.values()}
    olds = {
        name: by_id.get(str(given.get("id")) if isinstance(given, dict) else "") or before.get(name)
        for name, given in entries.items()
    }
    for id in plan.lacking(by_id, {old.id for old in olds.values() if old}):
        draft.add(keeper, [ComboRemoved(by_id[id].name, by, id)])
    named: set[str] = set()
    for name, old in olds.items():
        with at(dotted("combos", name), name=""):
            book, wanted = draft.state(keeper), plan.wanted("combos", old, entries[name])
            entry = strictly(wanted if "name" in entries[name] else without(wanted, "name"), ComboEntry)
            with at("config"):
                config = strictly(entry.config, Config)
            base = old or evolve(blank := keeper.blank(book), id=entry.id or blank.id)
            if base.id in named or name != name.strip():
                raise invalid(None, "has the id of another combo, or spaces around its name")
            named.add(base.id)
            members = [_member(each, entries) for each in msgspec.to_builtins(entry.models)]
            fields: Table = {
                "name": name,
                "models": members,
                "strategy": entry.strategy,
                "description": entry.description,
            }
            # Only a compression mode that is new has to exist.
            kept = msgspec.structs.replace(config, compression_mode=base.config.compression_mode)
            fields |= {"isActive": entry.is_active, "config": {"compressionMode": config.compression_mode}}
            new = keeper.changed(evolve(base, description=None, config=kept), strictly(fields, ComboSpec), book, draft)
            if new != old:
                check_reach(plan.caller, new, old)
                draft.add(keeper, [ComboSaved(evolve(new, updated_ms=plan.now_ms), by)])
    for name, old in olds.items():
        if old and old.name not in draft.state(keeper).by_name:
            parents = [each for each in draft.state(keeper).by_name.values() if old.name in each.nested()]
            draft.add(keeper, [ComboSaved(following(parent, old.name, name), by) for parent in parents])
    after = draft.state(keeper).by_name
    for name, combo in after.items():
        with at(dotted("combos", name)):
            if any(combo.nested()):
                check_nesting(after, [name])


def _member(member: str | Table, entries: Table) -> Table:
    """It means the same whether the file names a combo before it or after."""
    spec = {"model": member} if isinstance(member, str) else member
    provider, slash, _ = spec["model"].strip().partition("/")
    if slash:
        return spec | {"provider": provider}
    return spec | {"comboName": provider} if provider in entries else spec


def _api_keys(plan: Plan, entries: list[Table]) -> None:
    keeper, draft, render = plan.subjects.keys, plan.draft, SECTIONS["apiKeys"].entry
    digests = [str(given.get("sha256")) for given in entries]
    gone = plan.lacking(draft.state(keeper).by_digest, set(digests))
    draft.add(keeper, [KeyRemoved(digest, plan.caller.id) for digest in gone])
    ids, named = {key.caller.id for key in draft.state(keeper).by_digest.values()}, set[str]()
    for index, (digest, given) in enumerate(zip(digests, entries, strict=True)):
        with at(f"apiKeys[{index}]"):
            old = draft.state(keeper).by_digest.get(digest)
            entry = strictly(plan.wanted("apiKeys", old, given), ApiKeyEntry)
            if digest in named or (not old and entry.id in ids):
                raise invalid("sha256" if digest in named else "id", "is that of another key")
            if entry.rank and given.get("scopes"):
                raise invalid("scopes", "an access token has a rank, and no scopes")
            key = old or keeper.by_hash(draft.state(keeper), digest, entry.id, plan.caller)
            named.add(digest)
            ids.add(key.caller.id)
            fields = _spec_fields(entry)
            if old and entry.rank == render(old).get("rank"):
                held = _spec_fields(strictly({**render(old), "sha256": digest}, ApiKeyEntry))
                fields = {name: value for name, value in fields.items() if value != held[name]}
            else:
                key = evolve(key, is_token=bool(entry.rank), caller=evolve(key.caller, rank=entry.rank, scopes=()))
            if fields:
                new = keeper.changed(key, strictly(fields, KeySpec), plan.caller, may_have_expired=True)
                draft.add(keeper, [KeySaved(new, plan.caller.id)] if new != old else [])


def _spec_fields(entry: ApiKeyEntry) -> Table:
    left_out = ("sha256", "id", "rank", *["scopes"] * bool(entry.rank))
    fields = (field for field in _KEY_FIELDS if field.name not in left_out)
    return {field.encode_name: msgspec.to_builtins(getattr(entry, field.name)) for field in fields}


def _sources(plan: Plan, entries: Table) -> None:
    keeper = plan.subjects.sources
    stored = plan.draft.state(keeper).entries
    for name in plan.lacking(stored, entries):
        plan.draft.add(keeper, keeper.setting(name, None, None, plan.caller))
    for name, given in entries.items():
        with at(dotted("sources", name)):
            old = stored.get(name)
            wanted, held = plan.wanted("sources", old, given), old.values if old else {}
            if "token" in wanted:
                raise invalid(None, "takes tokenEnv, the name of a variable, and never the token itself")
            variable, stored_id = wanted.pop("tokenEnv", None), old.secret_id if old else None
            fields = {field: wanted.get(field) for field in held | wanted if wanted.get(field) != held.get(field)}
            if variable is None:
                fields |= {"token": None} if stored_id else {}
            elif token := plan.secret("tokenEnv", variable, stored_id, resealed="baseUrl" in fields):
                fields["token"] = token
            if old and not fields:
                continue
            source, entry = keeper.prepared(plan.draft.state(keeper), name, fields)
            if entry != old or "token" in fields:
                token = source.token if "token" in fields else None
                plan.draft.add(keeper, keeper.setting(name, entry, token, plan.caller))
