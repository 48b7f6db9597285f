"""Checks of a running daemon, through its routes and tools."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property
from shlex import quote
from typing import Any

from omniroute import __version__
from omniroute.base.folder import RESTORE
from omniroute.cli.client import Daemon, DaemonError
from omniroute.cli.doctor.findings import Finding

QUICK_EVENTS = 20_000
SOON = timedelta(days=7)


def ends_within(key: dict[str, Any], span: timedelta) -> bool:
    return bool(key["expiresAt"]) and datetime.fromisoformat(key["expiresAt"]) <= datetime.now(UTC) + span


class Examination:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def listed(self, path: str, name: str | None = None) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = self._daemon.ask("GET", f"/api/{path}")[name or path]
        return records

    def _tool(self, name: str, **arguments: object) -> Any:
        if (result := self._daemon.ask("POST", f"/api/tools/{name}", arguments)).get("error"):
            raise DaemonError(result["error"])
        return result

    @cached_property
    def _status(self) -> Any:
        return self._daemon.ask("GET", "/api/status")

    def daemon(self, port: int | None) -> Iterator[Finding]:
        yield Finding("ok", "daemon", f"Version {__version__} answers at {self._daemon.url}.")
        if port and self._status["port"] != port and self._status["startedBy"] in ("relay", "command"):
            message = f"The daemon is on port {self._status['port']}, not on {port}, which may have been taken."
            yield Finding("warning", "port", message, f"Free port {port}, then: omniroute serve")
        for fault in self._status.get("degraded", ()):
            cure = "Free some disk space, or mend the folder's permissions. It recovers by itself."
            yield Finding("broken", "store", f"The log cannot be written: {fault['error']}", cure)

    def providers(self) -> Iterator[Finding]:
        if not (breakers := self._status["circuitBreakers"]):
            yield Finding("warning", "providers", "There is none.", "omniroute providers add openai (or another)")
            return
        problems = []
        for each in breakers:
            if each["state"] != "CLOSED":
                message = f"The breaker of {each['provider']} opened after {each['failureCount']} failures."
                cure = f"See `omniroute explain`. Once it is mended: omniroute providers reset {each['provider']}"
                problems.append(Finding("warning", "providers", message, cure))
        for seat, rest in {each["connectionId"]: each for each in self._status["rateLimits"]}.items():
            if rest["cause"] == "key_refused":
                cure = f"omniroute providers edit {seat} --api-key-env VAR"
                problems.append(Finding("broken", "providers", f"The key {seat} was refused.", cure))
            else:
                cure = f"Wait, or: omniroute providers add-key {rest['provider']} NAME"
                problems.append(Finding("note", "providers", f"{seat} is rate-limited until {rest['until']}.", cure))
        yield from problems or [Finding("ok", "providers", f"{len(breakers)} set up, with no open breaker.")]

    def combos(self) -> Iterator[Finding]:
        if not (combos := [each for each in self.listed("combos") if each["isActive"]]):
            yield Finding("warning", "combos", "None is on.", "omniroute combos create main PROVIDER/MODEL OTHER/MODEL")
            return
        under_budget = any(each["action"] == "block" for each in self.listed("budgets"))
        problems, unpriced = [], set()
        for combo in combos:
            name, edit = combo["name"], f"omniroute combos edit {quote(combo['name'])} PROVIDER/MODEL..."
            try:
                route = self._tool("simulate_route", model=name, combo=combo["id"], promptTokenEstimate=10)
            except DaemonError as error:
                problems.append(Finding("broken", "combos", f"{name} cannot be routed: {error}", edit))
                continue
            if not route["simulatedPath"]:
                reasons = "; ".join(f"{each['model']}: {each['reason']}" for each in route["skipped"])
                cure = f"Add or mend its providers, or: {edit}"
                problems.append(Finding("broken", "combos", f"No member of {name} can be called ({reasons}).", cure))
            elif "warning" in combo:
                message = f"{name}: {combo['warning'].partition(' See `')[0]}"
                problems.append(Finding("warning", "combos", message, f"omniroute providers add NAME, or: {edit}"))
            unpriced |= {
                f"{it['provider']}/{it['model']}" for it in route["simulatedPath"] if it["estimatedCost"] is None
            }
        yield from problems or [Finding("ok", "combos", f"{len(combos)} on, each with a member that can be called.")]
        for model in sorted(unpriced) if under_budget else ():
            cure = f"omniroute models set {quote(model)} --input-price USD --output-price USD"
            yield Finding("warning", "budgets", f"{model} has no price, so calls under a budget skip it.", cure)

    def budgets(self) -> Iterator[Finding]:
        for each in self.listed("budgets"):
            if each["remaining"] <= 0:
                key = each["key"] and quote(each["key"])
                cure = f"omniroute keys edit {key}" if key else "omniroute budget set"
                cure = f"{cure} --{each['name']}-usd USD"
                if each["name"] == "guard":
                    cure = f"omniroute budget clear-guard {key or 'owner'}"
                until = f" until {each['resetsAt']}" if each["resetsAt"] else ""
                message = f"The {each['name']} budget of {each['key'] or 'the daemon'} is used up{until}."
                yield Finding("warning", "budgets", message, cure)

    def keys(self) -> Iterator[Finding]:
        for key in self.listed("keys"):
            if key["isActive"] and ends_within(key, SOON):
                message = (
                    f"{key['name']} {'expired' if ends_within(key, timedelta()) else 'expires'} at {key['expiresAt']}."
                )
                cure = f"Make another with `omniroute keys create`, then: omniroute keys remove {key['id']}"
                yield Finding("warning", "keys", message, cure)

    def extensions(self) -> Iterator[Finding]:
        for plugin in self._tool("plugin_list")["plugins"]:
            if plugin["status"] == "error":
                name = quote(plugin["name"])
                cure = f"See `omniroute plugins runs {name}`, then: omniroute plugins activate {name}"
                yield Finding("broken", "plugins", f"{plugin['name']} is in error: {plugin['error']}", cure)
        for each in self.listed("approvals"):
            if each["status"] == "waiting":
                cure = f"Read {each['folder']}, then: omniroute approvals approve {each['sha256'][:16]}"
                yield Finding("warning", "approvals", f"The {each['kind']} {each['name']} awaits approval.", cure)

    def log(self, *, deep: bool) -> Iterator[Finding]:
        events = self._status["logPosition"]
        if events > QUICK_EVENTS and not deep:
            yield Finding("note", "log", f"Its {events:,} events were not read.", "omniroute doctor --deep")
            return
        issues = [each for each in self._tool("db_health_check")["issues"] if each["table"] != "combos"]
        for each in issues:
            if each["type"] == "integrity_check_failed":
                yield Finding("broken", "log", each["description"], RESTORE)
            elif each["type"] == "stale_snapshot":
                yield Finding("broken", "log", f"{each['table']}: {each['description']}", "omniroute log rebuild")
            else:
                repair = """omniroute call db_health_check '{"autoRepair": true}'"""
                cure = "omniroute keys edit --help" if each["table"] == "keys" else repair
                yield Finding("warning", each["table"], each["description"], cure)
        if not issues:
            yield Finding("ok", "log", f"{events:,} events are sound, and the tables agree with them.")

    def reach(self, provider: str) -> Iterator[Finding]:
        found = self._tool("list_models_catalog", provider=provider)
        if found.get("providerFailures") or found.get("warning"):
            cure = f"Check its address and key. Some have no list, so try: omniroute ask Hello -m {provider}/MODEL"
            yield Finding("warning", "providers", f"{provider} did not list its models.", cure)
        else:
            yield Finding("ok", "providers", f"{provider} listed its models.")
