"""The TypeScript OmniRoute's set-up, in our terms."""

import glob
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

import msgspec

from omniroute.access.settings import Values
from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.cli.importers.draft import Draft, Unfit
from omniroute.cli.importers.original_keys import carry_keys
from omniroute.cli.importers.original_providers import Names, carry_providers
from omniroute.cli.importers.storage import Storage, parsed
from omniroute.compression import options as compression
from omniroute.context.options import KINDS
from omniroute.routing.combos import MAX_DEPTH, MAX_VOICES
from omniroute.routing.options import ALIASES, ENSEMBLES, Config
from omniroute.routing.strategies import Strategy
from omniroute.setup.document import Table

_SETTINGS = {
    "mcpEnabled": "mcpEnabled",
    "mcpTransport": "mcpTransport",
    "skillsEnabled": "skillsEnabled",
    "semanticCacheEnabled": "responseCache",
}
_BOOKKEEPING = ("setupComplete", "comboDefaults", "call_log_pipeline_enabled", "codexConnectionDefaultsMigrationV1")
_PRICES = {"input": "inputPrice", "output": "outputPrice", "cached": "cachedPrice", "cache_creation": "cacheWritePrice"}
_OPTIONS = {each.encode_name for each in msgspec.structs.fields(Config)}


def translate(path: Path, environ: Mapping[str, str], draft: Draft) -> None:
    storage = Storage(path, environ)
    try:
        _carry(storage, draft)
    except (AttributeError, KeyError, TypeError) as error:
        raise Unfit(f"it holds a record in a shape that is unknown here ({type(error).__name__})") from None


def _carry(storage: Storage, draft: Draft) -> None:
    storage.require_secret()
    names = carry_providers(storage, draft)
    _carry_models(storage, draft, names)
    _Combos(storage, draft, names).carry()
    carry_keys(storage, draft, names)
    _carry_settings(storage, draft)
    _carry_sources(storage, draft)
    for title in storage.other_data:
        draft.note(title, "only the set-up is imported")


def _carry_models(storage: Storage, draft: Draft, names: Names) -> None:
    for provider, prices in storage.values("pricing").items():
        for model, price in prices.items():
            with draft.trying(f"the price of {provider}/{model}"):
                for target in names.targets(f"{provider}/{model}"):
                    draft.model(target, **{ours: price.get(theirs) for theirs, ours in _PRICES.items()})
    for provider, models in storage.values("customModels").items():
        for model in models:
            if model.get("source", "manual") == "manual":
                with draft.trying(f"model {provider}/{model['id']}"):
                    for target in names.targets(f"{provider}/{model['id']}"):
                        draft.model(target, context=model.get("inputTokenLimit"))


class _Combos:
    def __init__(self, storage: Storage, draft: Draft, names: Names) -> None:
        self._storage, self._draft, self._names = storage, draft, names
        ordered = sorted(storage.rows["combos"], key=lambda row: row.get("sort_order") or 0)
        self._rows = {row["name"]: row for row in ordered}
        self._defaults = storage.values("settings").get("comboDefaults") or {}
        self._depths: dict[str, int] = {}

    def carry(self) -> None:
        for name in self._rows:
            self._carry(name)
        for alias, model in self._storage.values("modelAliases").items():
            with self._draft.trying(f"alias {alias}"):
                if alias not in self._rows and isinstance(model, str):
                    self._names.combos[alias] = self._draft.combo(alias, {"models": self._names.targets(model)})

    def _carry(self, name: str) -> None:
        if name in self._depths:
            return
        self._depths[name], row, draft = 1, self._rows[name], self._draft
        with draft.trying(title := f"combo {name}"):
            data, members = parsed(row, "data", dict), []
            for step in data.get("models") or ():
                step = {"model": step} if isinstance(step, str) else step
                with draft.trying(f"{step.get('comboName') or step.get('model')} in {title}"):
                    members += self._members(step, name)
            if not members:
                raise Unfit("none of its members was carried over")
            strategy = ALIASES.get(strategy := data.get("strategy") or "priority", strategy)
            if strategy not in get_args(Strategy) or (strategy in ENSEMBLES and len(members) > MAX_VOICES):
                draft.note(f"strategy {strategy} of {title}", "it is not offered here, so members go in listed order")
                strategy = "priority"
            for option in ("system_message", "tool_filter_regex", "context_cache_protection", "allowedProviders"):
                if data.get(option) or row.get(option):
                    draft.note(f"{option} of {title}", "there is no such option here")
            entry = {"models": members, "strategy": strategy, "config": self._config(row, data, title)}
            entry |= {"isActive": data.get("isActive") is not False}
            entry |= {"description": data["description"][:2000]} if data.get("description") else {}
            self._names.combos[name] = draft.combo(name, entry)

    def _members(self, step: Table, outer: str) -> list[Table]:
        model, provider = step.get("model") or "", step.get("providerId") or step.get("provider")
        extras = {"weight": min(max(step.get("weight") or 0, 0), 100)}
        extras |= {"label": step["label"][:200]} if step.get("label") else {}
        if inner := step.get("comboName") or (model if model in self._rows and not provider and model != outer else ""):
            if inner in self._rows:
                self._carry(inner)
            if inner not in self._names.combos:
                raise Unfit("that combo was not carried over")
            if self._depths[inner] >= MAX_DEPTH:
                raise Unfit(f"combos are nested {MAX_DEPTH} deep at most")
            self._depths[outer] = max(self._depths[outer], self._depths[inner] + 1)
            return [{"model": f"combo/{self._names.combos[inner]}", **extras}]
        if provider and self._names.providers.get(model.partition("/")[0]) != self._names.providers.get(provider):
            model = f"{provider}/{model}"
        targets = self._names.targets(model)
        if not (wanted := [step["connectionId"]] if step.get("connectionId") else step.get("allowedConnectionIds")):
            return [{"model": target, **extras} for target in targets]
        keys = [self._names.connections[id] for id in wanted if id in self._names.connections]
        pinned = {each: [key for key in keys if key.partition(":")[0] == each.partition("/")[0]] for each in targets}
        if not any(pinned.values()):
            raise Unfit("its connection was not carried over")
        return [{"model": target, "allowedConnectionIds": ids, **extras} for target, ids in pinned.items() if ids]

    def _config(self, row: Table, data: Table, title: str) -> Table:
        own, config = data.get("config") or {}, Table()
        for option, value in {**self._defaults, **own}.items():
            whose = f"{option} of {title if option in own else 'the combo defaults'}"
            if value in (None, "") or option == "strategy":
                continue
            if option not in _OPTIONS:
                self._draft.note(whose, "there is no such option here")
                continue
            try:
                if option == "compressionMode" and value not in compression.MODES:
                    raise Unfit
                value = self._names.targets(value)[0] if option == "judgeModel" else value
                config |= msgspec.to_builtins(jsonio.convert({option: value}, Config))
            except (Refusal, Unfit):
                self._draft.note(whose, "that value is not offered here")
        mappings = self._storage.rows["model_combo_mappings"]
        patterns = [each["pattern"] for each in mappings if each["combo_id"] == row["id"] and each.get("enabled", 1)]
        for pattern in patterns[20:]:
            self._draft.note(f"pattern {pattern} of {title}", "a combo takes 20 patterns at most")
        return config | (
            {"matches": [each.replace("[", glob.escape("[")) for each in patterns[:20]]} if patterns else {}
        )


def _carry_settings(storage: Storage, draft: Draft) -> None:
    for name, value in storage.values("settings").items():
        if name in _SETTINGS:
            draft.setting("settings", Values, _SETTINGS[name], value)
        elif name not in _BOOKKEEPING:
            draft.note(f"setting {name}", "there is no such option here")
    if storage.values("ipFilter"):
        draft.note("the IP filter", "there is none here; the daemon listens on loopback unless it is given --host")
    if (theirs := storage.values("compression")).get("enabled"):
        for name in ("enabled", "defaultMode", "autoTriggerTokens"):
            if name in theirs:
                draft.setting("compression", compression.Values, name, theirs[name])
        draft.note("the other compression options", "the engines differ; see `omniroute compression`")


def _carry_sources(storage: Storage, draft: Draft) -> None:
    notion, obsidian = storage.values("notion"), storage.values("obsidian")
    for name, token, url in (
        ("notion", notion.get("integration_token"), None),
        ("obsidian", obsidian.get("api_key"), obsidian.get("base_url")),
        *(
            (row["provider_id"], row["api_key_encrypted"], row.get("base_url"))
            for row in storage.rows["cloud_agent_credentials"]
        ),
    ):
        with draft.trying(f"source {name}"):
            if name not in KINDS:
                raise Unfit("this service is unknown here")
            if secret := storage.reveal(token):
                draft.source(name, secret, baseUrl=url or None)
