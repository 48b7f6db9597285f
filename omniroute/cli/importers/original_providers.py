"""The original's connections and custom endpoints, and what its names for them mean here."""

import tomllib
from importlib.resources import files
from urllib.parse import quote, urlsplit

from attrs import Factory, define

from omniroute.base.errors import Refusal
from omniroute.base.loopback import is_loopback
from omniroute.cli.importers.draft import Draft, Unfit, key_name, preset_of_model
from omniroute.cli.importers.storage import Storage, parsed
from omniroute.context.options import KINDS
from omniroute.providers.addresses import checked_key, checked_proxy
from omniroute.providers.presets import PRESETS
from omniroute.providers.registry import split_target
from omniroute.setup.document import Table
from omniroute.wire.kinds import Kind

_VENDORS = {name: {"preset": name} for name in PRESETS} | tomllib.loads(
    (files(__package__) / "vendors.toml").read_text("utf-8")
)
_PATHS: dict[Kind, str] = {"openai": "/chat/completions", "responses": "/responses", "anthropic": "/messages"}
_REQUEST_OPTIONS = ("customHeaders", "customUserAgent", "requestDefaults", "extraApiKeys", "excludedModels")


@define
class Names:
    """Ours, by the original's."""

    providers: dict[str, list[str]] = Factory(dict)
    """By id, alias or prefix. Connections at different addresses become several providers."""
    connections: dict[str, str] = Factory(dict)
    combos: dict[str, str] = Factory(dict)

    def targets(self, model: str) -> list[str]:
        prefix, slash, rest = model.partition("/")
        if not slash:
            prefix, rest = preset_of_model(model) or "", model
        if prefix not in self.providers:
            raise Unfit("its provider was not carried over")
        return ["/".join(split_target(f"{name}/{rest}", field="model")) for name in self.providers[prefix]]

    def learn(self, name: str, *theirs: str | None) -> None:
        for each in filter(None, theirs):
            if name not in self.providers.setdefault(each, []):
                self.providers[each].append(name)


def carry_providers(storage: Storage, draft: Draft) -> Names:
    names, nodes = Names(), {row["id"]: row for row in storage.rows["provider_nodes"]}
    taken: dict[str, set[str]] = {}
    for row in storage.rows["provider_connections"]:
        node = nodes.get(row["provider"])
        label = row.get("name") or row.get("display_name") or "key"
        with draft.trying(title := f"connection {node['prefix'] if node else row['provider']} ({label})"):
            if row.get("auth_type") not in ("apikey", "api_key", None):
                raise Unfit("accounts that sign in by OAuth or cookie are not supported; add an API key instead")
            secret, details = storage.reveal(row.get("api_key")), parsed(row, "provider_specific_data", dict)
            secret = secret and checked_key(secret)
            if secret and row["provider"] in KINDS:
                if not row.get("is_active", 1):
                    raise Unfit("it is switched off, which a source cannot be")
                draft.source(row["provider"], secret, baseUrl=details.get("baseUrl"))
                continue
            name = _node(node, draft, names) if node else _vendor(row["provider"], details, draft, names)
            key = key_name(label, taken.setdefault(name, set()))
            taken[name].add(key)
            is_active = _carry_proxy(storage, row, name, title, draft) and bool(row.get("is_active", 1))
            priority = min(max(row.get("priority") or 1, 1), 100)
            fields = {"label": label[:200], "priority": priority, "defaultModel": row.get("default_model") or None}
            names.connections[row["id"]] = draft.provider_key(name, key, secret, isActive=is_active, **fields)
            if (most := row.get("max_concurrent")) and (entry := _new_provider(name, draft)):
                entry["maxConcurrent"] = min(most, entry.get("maxConcurrent") or most)
            for option in filter(details.get, _REQUEST_OPTIONS):
                draft.note(f"{option} of {title}", "there is no such option here")
    for id in nodes.keys() - {row["provider"] for row in storage.rows["provider_connections"]}:
        with draft.trying(f"endpoint {nodes[id]['prefix']}"):
            _node(nodes[id], draft, names)
    return names


def _node(node: Table, draft: Draft, names: Names) -> str:
    api_type = node.get("api_type") or "chat"
    if api_type not in ("chat", "responses", "embeddings") or node["id"].startswith("anthropic-compatible-cc-"):
        raise Unfit("only Chat, Responses, Messages and embeddings endpoints are supported")
    kind: Kind = "anthropic" if "anthropic" in node["type"] else "responses" if api_type == "responses" else "openai"
    path = node.get("chat_path") or _PATHS[kind]
    if not path.endswith(_PATHS[kind]):
        raise Unfit(f"its chat path does not end in {_PATHS[kind]}")
    url = node.get("base_url") and node["base_url"].rstrip("/") + path.removesuffix(_PATHS[kind])
    names.learn(name := draft.provider(node["prefix"] or node["name"], None, url, kind), node["id"], node["prefix"])
    return name


def _vendor(id: str, details: Table, draft: Draft, names: Names) -> str:
    if (vendor := _VENDORS.get(id)) is None:
        raise Unfit("this provider is unknown here; `omniroute providers add NAME --base-url URL` may reach it")
    if details.get("apiRegion") not in (None, "international") and not details.get("baseUrl"):
        raise Unfit("its region has another address; add it with `omniroute providers add NAME --base-url URL`")
    name = draft.provider(id, vendor.get("preset"), details.get("baseUrl") or vendor.get("url"))
    names.learn(name, id, vendor.get("alias"))
    return name


def _new_provider(name: str, draft: Draft) -> Table | None:
    return None if name in draft.here.get("providers", {}) else draft.section("providers")[name]


def _carry_proxy(storage: Storage, row: Table, name: str, title: str, draft: Draft) -> bool:
    """False if the connection's requests would go round the proxy that they went through."""
    base_url, (scope, proxy) = draft.providers[name]["baseUrl"], _proxy_of(storage, row)
    if not proxy or is_loopback(urlsplit(base_url).hostname or ""):
        return True
    if scope != "account" and draft.here.get("providers", {}).get(name, {}).get("proxyEnv"):
        return True
    try:
        entry = _new_provider(name, draft)
        if entry is not None and scope != "account":
            url = checked_proxy(proxy if isinstance(proxy, str) else _proxy_url(storage, proxy), base_url)
            entry["proxyEnv"] = draft.secret(url)
            return True
    except (Refusal, Unfit):
        pass
    reason = "a provider takes one HTTP proxy here, so the key is switched off; see `omniroute providers edit`"
    draft.note(f"the proxy of {title}", reason)
    return False


def _proxy_of(storage: Storage, row: Table) -> tuple[str, Table | str | None]:
    registry, older = {each["id"]: each for each in storage.rows["proxy_registry"]}, storage.values("proxyConfig")
    assigned = {
        (each["scope"], None if each["scope"] == "global" else each["scope_id"]): registry.get(each["proxy_id"])
        for each in storage.rows["proxy_assignments"]
    }
    for scope, id, old in (
        ("account", row["id"], (older.get("keys") or {}).get(row["id"])),
        ("provider", row["provider"], (older.get("providers") or {}).get(row["provider"])),
        ("global", None, older.get("global")),
    ):
        if proxy := assigned.get((scope, id)) or old:
            return scope, proxy
    return "global", None


def _proxy_url(storage: Storage, proxy: Table) -> str:
    user, password = (quote(storage.reveal(proxy.get(part)) or "", safe="") for part in ("username", "password"))
    login = f"{user}:{password}@" if user else ""
    return f"{proxy.get('type') or 'http'}://{login}{proxy.get('host')}:{proxy.get('port') or 8080}"
