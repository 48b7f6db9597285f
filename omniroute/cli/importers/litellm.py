"""A LiteLLM proxy's set-up, in our terms: each model group becomes a combo."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

from msgspec import Meta

from omniroute.access.settings import Values
from omniroute.base.loopback import is_loopback
from omniroute.cli.importers.draft import Draft, Unfit, key_name, preset_of_model
from omniroute.cli.importers.litellm_file import Deployment, checked, read
from omniroute.providers.addresses import checked_key
from omniroute.providers.presets import PRESETS, preset_for_host, preset_named
from omniroute.providers.registry import split_target
from omniroute.setup.document import Table

_PRESETS = {preset.litellm_name or name: name for name, preset in PRESETS.items()} | {
    "ollama_chat": "ollama", "hosted_vllm": "vllm", "lm_studio": "lmstudio", "litellm_proxy": None, "openai_like": None,
}  # fmt: skip
_STRATEGIES: dict[str, Table] = {
    "least-busy": {"strategy": "p2c"},
    "usage-based-routing": {"strategy": "least-used"},
    "usage-based-routing-v2": {"strategy": "least-used"},
    "cost-based-routing": {"strategy": "cost-optimized"},
    "latency-based-routing": {"strategy": "auto", "config": {"routerStrategy": "latency"}},
}
_PRICES = {
    "input_cost_per_token": "inputPrice",
    "output_cost_per_token": "outputPrice",
    "cache_read_input_token_cost": "cachedPrice",
    "cache_creation_input_token_cost": "cacheWritePrice",
}
_FACTS = {
    "max_input_tokens": ("context", int),
    "max_output_tokens": ("maxOutput", int),
    "supports_vision": ("vision", bool),
    "supports_function_calling": ("tools", bool),
    "stream_timeout": ("firstOutputTimeout", float),
}
_USED_PARAMETERS = (
    *_PRICES, *_FACTS, "model", "api_key", "api_base", "base_url", "custom_llm_provider", "litellm_credential_name",
    "weight", "order",
)  # fmt: skip
_USED_SETTINGS = (
    "routing_strategy", "fallbacks", "default_fallbacks", "model_group_alias", "num_retries", "master_key",
    "max_budget", "budget_duration",
)  # fmt: skip
_SPANS = {"1d": "daily", "24h": "daily", "7d": "weekly", "1w": "weekly", "30d": "monthly", "1mo": "monthly"}
_SHORTEST_KEY = 16
_Amount = Annotated[float, Meta(ge=0, le=1e15)]


class _Member(NamedTuple):
    model: str
    order: float
    shares: tuple[float | None, ...]
    """Its weight, rpm and tpm. The first of these that the group uses decides the draw."""


def translate(path: Path, environ: Mapping[str, str], draft: Draft) -> None:
    _Translation(path, environ, draft).run()


class _Translation:
    def __init__(self, path: Path, environ: Mapping[str, str], draft: Draft) -> None:
        self._file, self._unused = read(path)
        self._draft = draft
        self._environ = dict(environ)
        self._unset: dict[str, None] = {}
        variables = self._file.environment_variables
        self._environ |= {name: self._get(variables, name, str | int | float | bool) or "" for name in variables}
        self._unset.clear()
        self._settings = self._file.general_settings | self._file.litellm_settings | self._file.router_settings
        self._groups: dict[str, list[_Member]] = {}
        self._keys: dict[str, dict[str | None, str]] = {}
        """By provider, the name of each secret."""

    def run(self) -> None:
        for deployment in self._file.model_list:
            group = str(deployment.model_name)
            with self._draft.trying(f"deployment {deployment.litellm_params.get('model')} of {group}"):
                self._deployment(group, deployment)
        if self._unset:
            # Going on would make combos that lack members, and a later import leaves existing combos alone.
            raise Unfit(f"it needs variables that are not set: {', '.join(self._unset)}")
        aliases = self._get(self._settings, "model_group_alias", dict[str, str | Table]) or {}
        aliases = {name: to if isinstance(to, str) else str(to.get("model")) for name, to in aliases.items()}
        rules = self._get(self._settings, "fallbacks", list[dict[str, list[str]]]) or ()
        fallbacks = {group: others for rule in reversed(rules) for group, others in rule.items()}
        default = fallbacks.get("*") or self._get(self._settings, "default_fallbacks", list[str]) or []
        for name, group in ({group: group for group in self._groups} | aliases).items():
            others = [aliases.get(each, each) for each in fallbacks.get(name, fallbacks.get(group, default))]
            entry = self._combo(name, group, others) if group in self._groups else None
            with self._draft.trying(f"combo {name}"):
                if entry is None:
                    raise Unfit("its model group was not carried over")
                self._draft.combo(name, entry)
        self._master_key(self._budget())
        for name in (*(each for each in self._settings if each not in _USED_SETTINGS), *self._unused):
            self._draft.note(f"setting {name}", "there is no such option here")
        if "database_url" in self._settings or "DATABASE_URL" in self._file.environment_variables:
            self._draft.note("virtual keys, teams and spend", "LiteLLM keeps them in its database, which is not read")

    def _get(self, table: Table, name: str, shape: Any) -> Any:
        if isinstance(value := table.get(name), str) and value.strip().startswith("os.environ/"):
            variable = value.strip().removeprefix("os.environ/")
            if not (value := self._environ.get(variable) or None):
                self._unset[variable] = None
        return None if value is None else checked(value, shape, name)

    def _deployment(self, group: str, deployment: Deployment) -> None:
        shared = {each.credential_name: each.credential_values for each in self._file.credential_list}
        if (credential := self._get(deployment.litellm_params, "litellm_credential_name", str)) not in (None, *shared):
            raise Unfit("its credential is not in credential_list")
        parameters = shared.get(credential, {}) | deployment.litellm_params
        details = (deployment.model_info or {}) | parameters
        if details.get("mode") not in (None, "chat", "responses", "embedding"):
            raise Unfit("only chat and embedding models are served here")
        vendor, model = _vendor_and_model(
            (self._get(parameters, "model", str) or "").strip(), self._get(parameters, "custom_llm_provider", str)
        )
        facts = {ours: self._get(details, theirs, shape) for theirs, (ours, shape) in _FACTS.items()}
        for theirs, ours in _PRICES.items():
            facts[ours] = (price := self._get(details, theirs, _Amount)) and round(price * 1e6, 9)
        order, *shares = (self._get(parameters, name, _Amount) for name in ("order", "weight", "rpm", "tpm"))
        provider, key = self._provider(vendor, parameters, group).split(":")
        for name in parameters:
            if name not in _USED_PARAMETERS:
                reason = (
                    "it is no limit here, only a weight" if name in ("rpm", "tpm") else "there is no such option here"
                )
                self._draft.note(f"{name} of {group}", reason)
        if "*" in model:
            if group != f"{provider}/*":
                raise Unfit(f"a wildcard is not renamed here; ask for {provider}/MODEL")
            return
        if group == "*":
            raise Unfit("a combo for every name would also take the requests for other providers' models")
        split_target(f"{provider}/{model}", field="model")
        if any(value is not None for value in facts.values()):
            with self._draft.trying(f"model {provider}/{model}"):
                self._draft.model(f"{provider}/{model}", **facts)
        member = _Member(f"{provider}:{key}/{model}", float("inf") if order is None else order, tuple(shares))
        self._groups.setdefault(group, []).append(member)

    def _provider(self, vendor: str, parameters: Table, group: str) -> str:
        """Returns the id of the deployment's key."""
        preset, usual = preset_named(name := _PRESETS[vendor]), vendor.removesuffix("_chat").upper()
        url = self._get(parameters, "api_base", str) or self._get(parameters, "base_url", str)
        url = url or self._environ.get(f"{usual}_API_BASE") or self._environ.get(preset.url_variable or "")
        variables = [each for each in (preset.key_variable, f"{usual}_API_KEY") if each]
        if parameters.get("api_key") is None:
            variable = next(filter(self._environ.get, variables), None if url or preset.self_hosted else variables[0])
            parameters = {"api_key": variable and f"os.environ/{variable}"}
        secret = self._get(parameters, "api_key", str | int)
        secret = checked_key(str(secret), "api_key") if secret else None
        if self._unset:
            raise Unfit("a variable is not set")
        try:
            host = urlsplit(url or "").hostname or ""
        except ValueError:
            raise Unfit("its api_base is not a URL") from None
        if name == "ollama" and url:
            url = url.rstrip("/").removesuffix("/v1") + "/v1"
        wanted, kind = name or "", preset.kind
        if host and not preset.self_hosted and name != "azure" and preset_for_host(host) != name:
            # `openai/` with an address of its own names a format. It must not get OpenAI's name or prices.
            name = preset_for_host(host)
            wanted = name or ("local" if is_loopback(host) else host.removeprefix("api."))
        provider = self._draft.provider(wanted or host, name, url, kind)
        keys, written = self._keys.setdefault(provider, {}), str(parameters["api_key"])
        if secret not in keys:
            label = written.removeprefix("os.environ/") if written.startswith("os.environ/") else group
            keys[secret] = key_name(label, keys.values())
        return self._draft.provider_key(provider, keys[secret], secret)

    def _combo(self, name: str, group: str, fallbacks: list[str]) -> Table:
        members = sorted(self._groups[group], key=lambda member: member.order)
        first = [member for member in members if member.order == members[0].order]
        later = [member.model for member in members[len(first) :]]
        for other in fallbacks:
            if other not in self._groups:
                self._draft.note(f"fallback {other} of {name}", "its model group was not carried over")
            later += [member.model for member in sorted(self._groups.get(other, ()), key=lambda each: each.order)]
        models = [member.model for member in first]
        later = [model for model in dict.fromkeys(later) if model not in models]
        config = {"maxRetries": min(max(self._get(self._settings, "num_retries", int) or 0, 0), 10)}
        strategy = self._get(self._settings, "routing_strategy", str) or "simple-shuffle"
        if len(first) == 1:
            return {"models": models + later, "config": config}
        if (ours := _STRATEGIES.get(strategy)) and not later:
            return {"models": models, **ours, "config": config | ours.get("config", {})}
        if strategy != "simple-shuffle":
            why = "it would rank the fallbacks too" if ours else "it is not offered here"
            self._draft.note(f"strategy {strategy} of {name}", f"{why}, so members are drawn by weight")
        shares = next(filter(any, zip(*(member.shares for member in first), strict=True)), [1] * len(first))
        weights = [100 * (share or 0) / max(filter(None, shares)) for share in shares]
        drawn = [{"model": model, "weight": weight} for model, weight in zip(models, weights, strict=True)]
        return {"models": drawn + later, "strategy": "weighted", "config": config}

    def _budget(self) -> bool:
        """False if there is one that cannot be kept."""
        if not (usd := self._get(self._settings, "max_budget", _Amount)):
            return True
        if span := _SPANS.get(self._get(self._settings, "budget_duration", str)):
            self._draft.setting("settings", Values, f"{span}BudgetUsd", usd)
        else:
            self._draft.note("setting max_budget", "a budget is for a day, a week or a month here")
        return span is not None and self._draft.is_imported(f"setting {span}BudgetUsd")

    def _master_key(self, has_budget: bool) -> None:
        if self._settings.get("master_key") is None:
            return
        with self._draft.trying("master_key"):
            key = str(self._get(self._settings, "master_key", str | int) or "").strip()
            if len(key) < _SHORTEST_KEY:
                raise Unfit(f"it is not set, or shorter than {_SHORTEST_KEY} characters; see `omniroute keys create`")
            limits = [name for name in ("allowed_ips", "allowed_routes") if self._settings.get(name)]
            limits += ["max_budget"] * (not has_budget)
            entry = {"name": "litellm", "sha256": hashlib.sha256(key.encode()).hexdigest(), "isActive": not limits}
            if self._draft.api_key(entry) and limits:
                self._draft.note(
                    f"{', '.join(limits)} for API key litellm", "it was not kept, so the key is switched off"
                )


def _vendor_and_model(model: str, vendor: str | None) -> tuple[str, str]:
    if vendor is None and "/" in model:
        vendor = model.partition("/")[0]
    vendor = vendor or preset_of_model(model)
    if not model or vendor not in _PRESETS:
        raise Unfit("this provider is unknown here; `omniroute providers add NAME --base-url URL` may reach it")
    return vendor, model.removeprefix(f"{vendor}/")
