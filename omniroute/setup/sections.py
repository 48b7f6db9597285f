"""The states as plain tables, from which come the document, its differences and the history.

A view is `{section: {identity: entry}}`. Where the document names a variable, a view has the secret's id.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from attrs import frozen

from omniroute.access.keys import Key, describe_key
from omniroute.base.keeper import without
from omniroute.compression.options import Pipeline
from omniroute.compression.settings import Configured
from omniroute.context.sources import Entry
from omniroute.providers.roster import FIRST_KEY, ModelFacts, Provider
from omniroute.providers.specs import describe_model
from omniroute.routing.book import Combo, Step
from omniroute.setup.document import ComboEntry, MemberEntry, ProviderEntry, ProviderKeyEntry, Table
from omniroute.setup.tables import Path, dotted, leaves

View = dict[str, dict[str, Table]]
WHOLE = ""
"""The identity of the only entry of a section such as the settings."""
_SECRET_FIELDS = ("apiKeyEnv", "proxyEnv", "tokenEnv")


@frozen
class Section:
    stream: str
    noun: str
    items: Callable[[Any], Mapping[str, Any]]
    render: Callable[[Any], Any]
    unique_names: bool = False
    """Its items have an id, by which a view holds them, and a name, by which the document does."""

    def entry(self, item: Any) -> Table:
        return {name: value for name, value in _plain(self.render(item)).items() if value is not None}


def _plain(value: object) -> Table:
    table: Table = msgspec.json.decode(msgspec.json.encode(value))
    return table


def _provider(provider: Provider) -> ProviderEntry:
    keys = {
        key.name: ProviderKeyEntry(key.secret_id, key.label, key.priority, key.active, key.default_model)
        for key in provider.keys
    }
    address, timeouts = (provider.preset_name, provider.kind, provider.base_url), provider.timeouts
    seconds = (timeouts.connect_s, timeouts.first_output_s, timeouts.idle_s)
    return ProviderEntry(*address, provider.proxy_id, provider.max_concurrent, *seconds, keys)


def _model(facts: ModelFacts) -> Table:
    return {name: value for name, value in describe_model("", facts).items() if value not in ("", ())}


def _member(step: Step) -> str | MemberEntry:
    ids = [f"{step.provider}:{name}" for name in step.keys]
    model, ids = (f"{ids[0]}/{step.model}", []) if len(ids) == 1 else (step.target, ids)
    return MemberEntry(model, step.weight or 0, step.label, ids) if step.weight or step.label or ids else model


def _combo(combo: Combo) -> Table:
    members, config = list(map(_member, combo.steps)), msgspec.to_builtins(combo.config)
    entry = ComboEntry(members, combo.strategy, combo.description, combo.active, config)
    return {"name": combo.name, "strategy": combo.strategy, **_plain(entry)}


def _api_key(key: Key) -> Table:
    left_out = ("key", "createdAt", "usageLimitEnabled", "noLog")
    entry = {name: value for name, value in describe_key(key).items() if value and name not in left_out}
    return entry | {"isActive": key.active, "scopes": None if key.is_token else key.caller.scopes}


def _compression(state: Configured) -> Table:
    """`stackedPipeline` follows the default combo, unless it was set apart."""
    follows = any(each.is_default and each.pipeline == state.values.stacked_pipeline for each in state.pipelines)
    return _plain(state.values) | ({"stackedPipeline": None} if follows else {})


def _pipeline(pipeline: Pipeline) -> Table:
    return _plain(pipeline) | dict.fromkeys(("id", "createdAt", "updatedAt", "languagePacks"))


def _source(entry: Entry) -> Table:
    return {**entry.values, "tokenEnv": entry.secret_id}


def _whole(state: object) -> dict[str, object]:
    return {WHOLE: state}


SECTIONS = {
    "settings": Section("settings", "settings", _whole, _plain),
    "providers": Section("providers", "provider", lambda roster: roster.stored, _provider),
    "models": Section("providers", "model", lambda roster: roster.models, _model),
    "combos": Section("combos", "combo", lambda book: {it.id: it for it in book.by_name.values()}, _combo, True),
    "apiKeys": Section("keys", "API key", lambda ring: ring.by_digest, _api_key),
    "compression": Section("compression", "compression", _whole, _compression),
    "compressionCombos": Section(
        "compression", "compression combo", lambda state: {it.id: it for it in state.pipelines}, _pipeline, True
    ),
    "guardrails": Section("guardrails", "guardrails", _whole, _plain),
    "sources": Section("sources", "source", lambda book: book.entries, _source),
}


def view_of(states: Mapping[str, Any]) -> View:
    """`states` are by stream."""
    return {
        name: {id: section.entry(item) for id, item in section.items(states[section.stream]).items()}
        for name, section in SECTIONS.items()
        if section.stream in states
    }


def is_secret(path: Path, value: object) -> bool:
    """A combo may have any name, and `comboOverrides` holds those."""
    return bool(path) and path[0] != "comboOverrides" and path[-1] in _SECRET_FIELDS and isinstance(value, str)


def document_of(view: View, *, combo_ids: bool = False) -> Table:
    document: Table = {}
    for name, entries in view.items():
        if WHOLE in entries:
            document[name] = entries[WHOLE]
        elif name == "apiKeys":
            document[name] = [{"name": entry["name"], "sha256": digest, **entry} for digest, entry in entries.items()]
        elif SECTIONS[name].unique_names:
            # Settings may refer to a compression combo by its id, so that goes along to another machine.
            with_id = combo_ids or name != "combos"
            document[name] = {
                entry["name"]: without(entry, "name") | ({"id": id} if with_id else {}) for id, entry in entries.items()
            }
        else:
            document[name] = entries
    document = _plain({name: content for name, content in document.items() if content})
    _name_variables(document)
    return document


def _name_variables(document: Table) -> None:
    """Never a vendor's usual name, which the shell may hold with another account's key. No two are alike."""
    taken: set[str] = set()

    def name(holder: Table, field: str, *words: str) -> None:
        if field in holder:
            variable = re.sub(r"\W", "_", "_".join(("OMNIROUTE", *words)).upper())
            holder[field] = f"{variable}_{holder[field][-8:].upper()}" if variable in taken else variable
            taken.add(variable)

    for provider, entry in document.get("providers", {}).items():
        name(entry, "proxyEnv", "proxy", provider)
        for key, own in entry["keys"].items():
            name(own, "apiKeyEnv", "key", provider, *[key] * (key != FIRST_KEY))
    for source, entry in document.get("sources", {}).items():
        name(entry, "tokenEnv", "token", source)


@frozen
class Change:
    section: str
    id: str
    old: Table | None
    new: Table | None

    @property
    def subject(self) -> str:
        return f"{SECTIONS[self.section].noun} {(self.new or self.old or {}).get('name', self.id)}".strip()

    def describe(self) -> Table:
        old, new = leaves(self.old or None), leaves(self.new or None)
        filled_tables = {path[:length] for path in old | new for length in range(len(path))}
        unsaid = filled_tables | ({("name",)} if None in (self.old, self.new) else set())
        fields = [
            _field(path, old.get(path), new.get(path))
            for path in old | new
            if old.get(path) != new.get(path) and path not in unsaid
        ]
        action = "added" if self.old is None else "removed" if self.new is None else "changed"
        return {"subject": self.subject, "action": action, "fields": fields}


def _field(path: Path, old: Any, new: Any) -> Table:
    if is_secret(path, old or new):
        name = dotted(*path).removesuffix("Env")
        return {"name": name, "old": old and "(secret)", "new": new and ("(another secret)" if old else "(secret)")}
    return {"name": dotted(*path), "old": old, "new": new}


def changes_between(old: View, new: View) -> list[Change]:
    return [
        Change(section, id, old[section].get(id), new[section].get(id))
        for section in old
        for id in old[section] | new[section]
        if old[section].get(id) != new[section].get(id)
    ]
