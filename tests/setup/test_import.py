import hashlib
import json
import os
import sqlite3
from pathlib import Path

import pytest
import trio
from click.testing import CliRunner
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from omniroute.base.original import find_original
from omniroute.cli.client import DaemonError
from omniroute.cli.importers import litellm, original
from omniroute.cli.importers.draft import Draft, Unfit
from omniroute.cli.importers.storage import Storage
from omniroute.cli.importing import import_
from tests.support.provider import Provider, error

DATA = Path(__file__).parent.parent / "data"
SECRET = {"STORAGE_ENCRYPTION_KEY": "made-up-storage-secret"}
NEWER_COLUMNS = (
    "key_hash", "is_banned DEFAULT 0", "model_access_mode DEFAULT 'all'", "blocked_models", "allowed_combos",
    "rate_limits", "usage_limit_enabled DEFAULT 0", "daily_usage_limit_usd", "weekly_usage_limit_usd",
    "allow_auto_combos DEFAULT 1", "catalog_scope DEFAULT 'all'", "allowed_quotas DEFAULT '[]'", "a_future_limit",
)  # fmt: skip


class Old:
    """The original's folder, with the original still running: every row is in the WAL."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.path = folder, folder / "storage.sqlite"
        self.database = sqlite3.connect(self.path, isolation_level=None)
        self.database.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL;")
        self.database.executescript((DATA / "original_storage.sql").read_text())
        (folder / "server.env").write_text('\ufeffSTORAGE_ENCRYPTION_KEY="made-up-storage-secret"\r\n')
        self.keys = dict(self.database.execute("SELECT name, key FROM api_keys"))

    def files(self):
        return {file.name: (file.stat().st_mtime_ns, file.read_bytes()) for file in self.folder.iterdir()}

    def draft(self, here=None):
        original.translate(self.path, {}, draft := Draft(here or {}, (), 1))
        return draft

    def laptop(self, **columns):
        """What becomes of an unlimited key once it has these values, in a newer version's table."""
        for column in NEWER_COLUMNS:
            self.database.execute(f"ALTER TABLE api_keys ADD COLUMN {column}")
        for name, value in columns.items():
            value = json.dumps(value) if isinstance(value, list | dict) else value
            self.database.execute(f"UPDATE api_keys SET {name} = ? WHERE name = 'laptop'", (value,))
        return next((key for key in self.draft().document["apiKeys"] if key["name"] == "laptop"), None)


@pytest.fixture
def old(tmp_path):
    yield (old := Old(tmp_path / ".omniroute"))
    old.database.close()


@pytest.fixture
async def stand_in(nursery, old):
    provider = await nursery.start(Provider().serve)
    old.database.execute("UPDATE provider_nodes SET base_url = ? WHERE prefix = 'Office'", (provider.url,))
    return provider


@pytest.fixture
def run(daemon, shell):
    async def run(*arguments, status=0, **environ):
        environ = dict.fromkeys(os.environ) | shell.environ | environ
        result = await trio.to_thread.run_sync(
            lambda: CliRunner().invoke(import_, list(map(str, arguments)), env=environ, catch_exceptions=False)
        )
        assert result.exit_code == status and "made-up-" not in result.output and "sk-" not in result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


async def document(daemon):
    return (await daemon.api("GET", "/config"))["document"]


def reasons(outcome):
    return {each["what"]: each["reason"] for each in outcome["notCarried"]}


async def test_old_keys_get_answers_through_imported_combos(daemon, shell, old, stand_in):
    before = old.files()
    output = await shell.run("import")
    assert old.files() == before
    assert "connection cohere" in output and "made-up-" not in output and "sk-" not in output
    assert b"made-up-office" not in daemon.stored_bytes() and old.keys["ci"].encode() not in daemon.stored_bytes()

    for key, model, secret in (("ci", "daily", 1), ("laptop", "quick", 1), ("pinned", "Office/m", 2)):
        assert (await daemon.chat(model, key=old.keys[key])).status_code == 200
        assert stand_in.received[-1].headers["authorization"] == f"Bearer made-up-office-{secret}"
    for key, model, status in (("ci", "Office/m2", 403), ("off", "daily", 401), ("night", "daily", 401)):
        assert (await daemon.chat(model, key=old.keys[key])).status_code == status
    ci = await daemon.api("GET", "/keys/ci")
    assert (ci["monthlyUsageLimitUsd"], ci["dailyUsageLimitUsd"]) == (40, None)
    assert (await daemon.api("GET", "/settings"))["mcpTransport"] == "streamable-http"
    here = await document(daemon)
    assert here["models"]["openai/gpt-4o"] == {"inputPrice": 2, "outputPrice": 8, "cachedPrice": 1}
    assert here["combos"]["outer"]["config"] == {"retryDelayMs": 500, "matches": ["claude-haiku*"]}
    assert "proxyEnv" in here["providers"]["anthropic"] and "brave-search" in here["sources"]


async def test_a_dry_run_changes_nothing_and_a_repeat_undoes_nothing(daemon, run, old):
    empty, planned = await document(daemon), await run("--dry-run", "--json")
    assert await document(daemon) == empty
    assert (await run("--json"))["added"] == planned["added"]
    await daemon.api("DELETE", "/keys/laptop")
    await daemon.api("DELETE", "/providers/deepseek")
    await daemon.api("DELETE", "/providers/Office:spare-key")
    await daemon.api("PATCH", "/combos/daily", {"strategy": "random"})
    await daemon.api("PATCH", "/settings", {"mcpEnabled": False})
    edited = await document(daemon)
    again = await run("--json")
    assert again["added"] == [] and "removed" in reasons(again)["API key laptop"]
    assert await document(daemon) == edited
    assert "API key laptop" in (await run("--restore", "--json"))["added"]
    assert (await document(daemon))["combos"]["daily"]["strategy"] == "random"


async def test_namesakes_are_neither_replaced_nor_granted(daemon, run, old, stand_in):
    mine = await daemon.provider("Office")
    await daemon.combo("daily", "Office/m")
    await daemon.api("POST", "/providers", {"name": "openai", "apiKey": "my-own"})
    assert "your own" in reasons(await run("--json"))["combo daily"]
    assert (await daemon.chat("daily", key=old.keys["ci"])).status_code == 403
    assert (await daemon.chat("Office-2/m", key=old.keys["ci"])).status_code == 200
    assert (len(mine.received), len(stand_in.received)) == (0, 1)
    assert set((await document(daemon))["providers"]["openai"]["keys"]) == {"default", "openai-key"}
    assert (await run("--json"))["added"] == []


async def test_a_missing_secret_or_a_refusal_imports_nothing(daemon, run, old):
    empty = await document(daemon)
    (old.folder / "server.env").unlink()
    assert "STORAGE_ENCRYPTION_KEY was not found" in await run(status=1)
    assert "does not fit" in await run(status=1, STORAGE_ENCRYPTION_KEY="another")
    old.database.execute("UPDATE provider_connections SET max_concurrent = 1000000")
    with pytest.raises(DaemonError, match=r"Nothing was imported.*maxConcurrent"):
        await run(**SECRET)
    assert await document(daemon) == empty and not (daemon.folder.root / "imported.json").exists()


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, {"isActive": True, "scopes": ["execute:completions"], "allowedModels": None}),
        ({"scopes": ["manage", "read:*", "odd"]}, {"scopes": ["execute:completions", "manage", "read:*"]}),
        ({"key_hash": "a" * 64}, {"sha256": "a" * 64}),
        ({"access_schedule": {"enabled": False}}, {"isActive": True}),
        *(
            ({column: value}, {"isActive": False})
            for column, value in {
                "is_banned": 1,
                "ip_allowlist": ["10.0.0.1"],
                "blocked_models": ["openai/*"],
                "allow_auto_combos": 0,
                "a_future_limit": 3,
            }.items()
        ),
        ({"revoked_at": "2020-01-01"}, None),
        ({"expires_at": "2020-01-01T00:00:00.000Z"}, None),
        ({"expires_at": "2099-01-01 00:00:00"}, {"expiresAt": "2099-01-01T00:00:00+00:00"}),
        ({"allowed_models": "not JSON"}, None),
        ({"allowed_models": ["cc/*", "openai/*-mini"]}, None),
        ({"model_access_mode": "restricted"}, None),
        ({"allowed_connections": ["gone"]}, None),
        ({"allowed_combos": ["combo/*"]}, {"allowedModels": None}),
        ({"allowed_combos": []}, {"allowedModels": ["*"], "allowedCombos": []}),
        (
            {"allowed_models": ["ds/*", "gpt-4o"], "allowed_combos": ["combo/spread"]},
            {
                "allowedModels": ["deepseek/*", "openai/gpt-4o"],
                "allowedCombos": ["spread"],
                "allowedConnections": [],
            },
        ),
        (
            {"max_requests_per_minute": 5, "rate_limits": [{"limit": 9, "window": 3600}]},
            {"rateLimits": [{"limit": 5, "window": 60}, {"limit": 9, "window": 3600}]},
        ),
        ({"weekly_usage_limit_usd": 3, "usage_limit_enabled": 1}, {"weeklyUsageLimitUsd": 3}),
        ({"weekly_usage_limit_usd": 3}, {"weeklyUsageLimitUsd": None}),
    ],
)
def test_no_key_comes_out_wider(old, columns, expected):
    key = old.laptop(**columns)
    assert (key and {name: key.get(name) for name in expected or ()}) == expected and (key is None) == (not expected)


def test_what_is_not_carried_is_listed(old):
    old.database.executescript("""
        INSERT INTO provider_connections (id, provider, auth_type, name) VALUES ('1', 'claude', 'oauth', 'work');
        INSERT INTO combos (id, name, data) VALUES
            ('1', 'talk', '{"strategy": "debate", "models": ["daily", {"provider": "openai", "model": "o3"}]}'),
            ('2', 'loop', '{"models": [{"comboName": "loop"}]}');
        INSERT INTO key_value VALUES ('proxyConfig', 'global', '{"type": "vercel", "host": "proxy.example"}');
    """)
    draft = old.draft()
    assert {title for titles in draft.left_out.values() for title in titles} >= {
        "connection claude (work)", "connection cohere (cohere key)", "strategy debate of combo talk", "combo loop",
        "combo subscriptions", "system_message of combo outer", "access_schedule, max_sessions of API key night",
        "the proxy of connection openai (openai key)",
    }  # fmt: skip
    assert [member["model"] for member in draft.combos["talk"]["models"]] == ["combo/daily", "openai/o3"]
    assert draft.document["providers"]["openai"]["keys"]["openai-key"]["isActive"] is False


def test_the_older_salt_is_tried_too(old):
    key = hashlib.scrypt(b"s", salt=hashlib.sha256(b"s").digest()[:16], n=16384, r=8, p=1, dklen=32)
    sealed = AESGCM(key).encrypt(bytes(16), b"plain", None).hex()
    value = f"enc:v1:{'00' * 16}:{sealed[:-32]}:{sealed[-32:]}"
    assert Storage(old.path, {"STORAGE_ENCRYPTION_KEY": "s"}).reveal(value) == "plain"


def test_the_usual_folders_are_searched(old, tmp_path):
    assert find_original({"HOME": str(tmp_path), "DATA_DIR": str(tmp_path / "new")}) == old.path
    assert find_original({"DATA_DIR": str(old.folder)}) == old.path
    assert find_original({"HOME": str(old.folder)}) is None


async def test_a_litellm_config_balances_and_falls_back(daemon, run, stand_in, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_bytes(b"\xef\xbb\xbf" + (DATA / "litellm_config.yaml").read_bytes().replace(b"\n", b"\r\n"))
    assert "not set: STAND_IN_URL, FIRST_KEY" in await run(config, status=1)
    environ = {"STAND_IN_URL": stand_in.url, "FIRST_KEY": "made-up-first"}
    outcome = await run(config, "--json", **environ)
    assert set(reasons(outcome)) >= {"deployment bedrock/anthropic.claude-v2 of claude", "temperature of chat"}
    here = await document(daemon)
    assert here["models"]["local/m"] == {"inputPrice": 1, "outputPrice": 2}
    assert here["settings"]["monthlyBudgetUsd"] == 50 and set(here["providers"]) == {"local", "vllm", "groq"}

    assert (await daemon.chat("qwen:8b")).status_code == 200
    stand_in.script += [error(401), error(401)]
    assert (await daemon.chat("gpt-4", key="sk-made-up-master-key")).status_code == 200
    *tried, last = stand_in.received[1:]
    assert {each.headers["authorization"] for each in tried} == {"Bearer made-up-first", "Bearer made-up-second"}
    assert last.body["model"] == "org/other" and "authorization" not in last.headers
    assert (await run(config, "--json", **environ))["added"] == []


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("model_list:\n\t- api_key: made-up", "line 2"),
        ("model_list:\n- api_key: *made-up", "line 2"),
        ("model_list:\n- model_name: a", r"litellm_params.*model_list\[0\]"),
        ("", "neither"),
        ("model_list: !!python/object/apply:os.getcwd []", "line 1"),
    ],
)
def test_a_bad_config_names_the_cause_and_quotes_nothing(tmp_path, text, problem):
    (config := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(Unfit, match=problem) as caught:
        litellm.translate(config, {}, Draft({}, (), 1))
    assert "made-up" not in str(caught.value)


def test_odd_names_and_other_strategies_become_combos(tmp_path):
    groups = ("Résumé", "Résumé", "Re\u0301sume\u0301 2", "*")
    deployments = [{"model_name": name, "litellm_params": {"model": f"gpt-{at}"}} for at, name in enumerate(groups)]
    config = {"model_list": deployments, "router_settings": {"routing_strategy": "cost-based-routing"}}
    (path := tmp_path / "config.yaml").write_text(json.dumps(config))
    litellm.translate(path, {"OPENAI_API_KEY": "made-up"}, draft := Draft({}, (), 1))
    assert list(draft.combos) == ["Resume", "Resume-2"] and list(draft.secrets.values()) == ["made-up"]
    assert draft.combos["Resume"]["strategy"] == "cost-optimized"
    assert draft.combos["Resume"]["config"]["matches"] == ["Résumé"]
