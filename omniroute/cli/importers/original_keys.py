"""The original's API keys. None may come out able to do more than it could."""

import hashlib
import re
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from omniroute.access.scopes import COMPLETIONS, is_known
from omniroute.base.money import MAX_BUDGET_USD
from omniroute.base.periods import SPANS
from omniroute.cli.importers.draft import Draft, Unfit
from omniroute.cli.importers.original_providers import Names
from omniroute.cli.importers.storage import Storage, parsed
from omniroute.setup.document import Table

_CARRIED = (
    "id", "name", "key", "key_hash", "scopes", "is_active", "is_banned", "revoked_at", "expires_at",
    "model_access_mode", "allowed_models", "allowed_combos", "allowed_connections", "max_requests_per_minute",
    "max_requests_per_day", "rate_limits", "usage_limit_enabled", "daily_usage_limit_usd", "weekly_usage_limit_usd",
)  # fmt: skip
_NO_LIMITS = (
    "machine_id", "key_prefix", "created_at", "updated_at", "last_used_at", "no_log", "auto_resolve",
    "preferred_connections", "stream_default_mode", "cache_default_mode", "codex_service_mode", "allow_usage_command",
    "chaos_mode_enabled", "compression_enabled",
)  # fmt: skip
_LIMIT_TABLES = {"api_key_token_limits": "api_key_id", "key_group_members": "key_id"}
_MOST_REQUESTS, _LONGEST_WINDOW_S = 1_000_000, 31 * 86_400


def carry_keys(storage: Storage, draft: Draft, names: Names) -> None:
    for row in storage.rows["api_keys"]:
        name = re.sub(r"[\x00-\x1f\x7f]", " ", row.get("name") or "").strip()[:200] or "imported"
        with draft.trying(title := f"API key {name}"):
            if row.get("revoked_at"):
                raise Unfit("it was revoked")
            scopes, lost, budgets = parsed(row, "scopes", list), _lost_limits(storage, row), _budgets(storage, row)
            entry = {
                "name": name,
                "sha256": _digest(storage, row),
                "scopes": list(dict.fromkeys([COMPLETIONS, *filter(is_known, scopes)])),
                "isActive": bool(row.get("is_active") != 0 and not row.get("is_banned") and not lost),
                "rateLimits": _rates(row),
                **_expiry(row),
                **budgets,
                **_reach(row, title, draft, names),
            }
            if not draft.api_key(entry):
                continue
            for scope in scopes:
                if not is_known(scope):
                    draft.note(f"scope {scope} of {title}", "there is no such scope here")
            if lost:
                reason = "no such limit exists here, so the key is switched off; `omniroute keys edit` can switch it on"
                draft.note(f"{', '.join(lost)} of {title}", reason)
            if budgets:
                draft.note(f"what {title} has spent", "its budget counts from zero here")


def _digest(storage: Storage, row: Table) -> str:
    """The hash comes first, since the column `key` may hold only a stand-in where there is one."""
    if re.fullmatch("[0-9a-f]{64}", digest := row.get("key_hash") or ""):
        return str(digest)
    if not (key := storage.reveal(row.get("key"))):
        raise Unfit("neither the key nor its hash is stored")
    return hashlib.sha256(key.encode()).hexdigest()


def _lost_limits(storage: Storage, row: Table) -> list[str]:
    """A column that we do not know may be a limit, so it counts as one once it has left its default."""
    lost = [
        column
        for column, value in row.items()
        if column not in (*_CARRIED, *_NO_LIMITS)
        and value is not None
        and str(value) not in ("", "[]", "{}", "null", storage.key_defaults[column] or "0")
        and (column != "access_schedule" or parsed(row, column, dict).get("enabled") is not False)
    ]
    return lost + [
        table
        for table, column in _LIMIT_TABLES.items()
        if any(each.get(column) == row["id"] and each.get("enabled", 1) for each in storage.rows[table])
    ]


def _expiry(row: Table) -> Table:
    if not row.get("expires_at"):
        return {}
    try:
        at = datetime.fromisoformat(row["expires_at"])
    except (ValueError, TypeError):
        raise Unfit("its expires_at cannot be read") from None
    if (at := at.replace(tzinfo=at.tzinfo or UTC)) <= datetime.now(UTC):
        raise Unfit("it has expired")
    return {"expiresAt": at.isoformat()}


def _rates(row: Table) -> list[Table]:
    rates = [(row.get("max_requests_per_minute") or 0, 60), (row.get("max_requests_per_day") or 0, 86_400)]
    rates += [(each["limit"], each["window"]) for each in parsed(row, "rate_limits", list)]
    rates = [(limit, window) for limit, window in dict.fromkeys(rates) if limit]
    if len(rates) > 8 or not all(limit >= 1 and 1 <= window <= _LONGEST_WINDOW_S for limit, window in rates):
        raise Unfit("a key takes 8 rate limits at most, each over 1 second to 31 days")
    return [{"limit": min(int(limit), _MOST_REQUESTS), "window": int(window)} for limit, window in rates]


def _budgets(storage: Storage, row: Table) -> Table:
    """The original has two kinds of budget. Where both cover a span, the lower holds."""
    limits = [(span, row.get(f"{span}_usage_limit_usd")) for span in SPANS if row.get("usage_limit_enabled", 1)]
    for budget in storage.rows["domain_budgets"]:
        if budget["api_key_id"] != row["id"]:
            continue
        if (span := budget.get("reset_interval")) in SPANS:
            limits.append((span, budget.get(f"{span}_limit_usd") or budget.get("daily_limit_usd")))
        else:
            limits += [(span, budget.get(f"{span}_limit_usd")) for span in SPANS]
    highest_first = sorted(((usd, span) for span, usd in limits if usd and usd > 0), reverse=True)
    return {f"{span}UsageLimitUsd": min(usd, MAX_BUDGET_USD) for usd, span in highest_first}


def _reach(row: Table, title: str, draft: Draft, names: Names) -> Table:
    """An empty list means everything here, so a key whose list has lost every entry is left out."""
    patterns, wanted = parsed(row, "allowed_models", list), parsed(row, "allowed_connections", list)
    connections = [key for id in wanted if (key := names.connections.get(id)) in draft.provider_keys]
    if wanted and not connections:
        raise Unfit("none of the connections that it may use was carried over")
    has_every_model = "*" in patterns or not (patterns or row.get("model_access_mode") == "restricted")
    # Before combos had a list of their own, a combo's name had to be among the models.
    has_own_list = row.get("allowed_combos") is not None
    rules = parsed(row, "allowed_combos", list) if has_own_list else ["*"] if has_every_model else patterns
    rules = [rule.removeprefix("combo/") for rule in rules]
    if has_every_model and "*" in rules:
        return {"allowedConnections": connections}
    combos = [
        ours
        for theirs, ours in names.combos.items()
        if ours in draft.combos and any(theirs == rule or ("*" in rule and fnmatchcase(theirs, rule)) for rule in rules)
    ]
    if has_every_model:
        return {"allowedModels": ["*"], "allowedCombos": combos, "allowedConnections": connections}
    models = []
    for pattern in patterns:
        if pattern.removeprefix("combo/") not in names.combos:
            with draft.trying(f"{pattern} among the models of {title}"):
                if "*" in pattern[:-1]:
                    raise Unfit("a pattern may only end in * here")
                models += names.targets(pattern)
    if not (models or combos):
        raise Unfit("none of the models and combos that it may use was carried over")
    return {"allowedModels": models, "allowedCombos": combos, "allowedConnections": connections}
