import hashlib
import re
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
import trio

from tests.support.daemon import Daemon

EXAMPLE = re.search(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/config.md").read_text(), re.S)[1]
SECRETS = {"OPENAI_API_KEY": "sk-first-secret", "BRAVE_API_KEY": "brave-second-secret"}


def by_hash(text, **fields):
    return {"name": "old", "sha256": hashlib.sha256(text.encode()).hexdigest(), **fields}


async def apply(daemon, document, **options):
    return await daemon.api("POST", "/config", {"document": document, **options})


async def refusal(daemon, document, **options):
    response = await daemon.http.post("/api/config", json={"document": document, **options})
    assert response.status_code == 400, response.text
    return response.json()["error"]["message"]


async def export(daemon):
    return (await daemon.api("GET", "/config"))["document"]


async def changes(daemon, query=""):
    return (await daemon.api("GET", f"/changes{query}"))["changes"]


async def undo(daemon, change):
    return await daemon.http.post(f"/api/changes/{change['position']}/undo")


def summary(changes):
    return [f"{each['action']} {each['subject']}" for each in changes]


async def test_an_export_changes_nothing_here_and_rebuilds_everything_elsewhere(daemon, nursery, tmp_path):
    await apply(daemon, tomllib.loads(EXAMPLE), secrets=SECRETS)
    provider = await daemon.provider("a", idleTimeout=5)
    await daemon.api("POST", "/providers", {"provider": "a", "name": "Work", "apiKey": "sk-work-key", "priority": 2})
    await daemon.provider("a_work")
    await daemon.provider("gone")
    await daemon.api("DELETE", "/providers/gone")
    await daemon.combo("c", "local/qwen")
    await daemon.combo("inner", "a:work/m", {"model": "a/m", "allowedConnectionIds": ["a:work", "a:default"]})
    await daemon.api("PUT", "/combos/c", {"models": ["inner"], "config": {"auto": {"weights": {"quota": 1}}}})
    await daemon.api("POST", "/cli/tokens", {"name": "token", "scope": "read"})
    await daemon.key("read:*", expiresAt="2100-01-01T00:00:00Z")
    key = await daemon.key("execute:completions", rateLimits=[{"limit": 5, "window": 60}], dailyUsageLimitUsd=0.3)
    await apply(daemon, {"compressionCombos": {"mine": {"pipeline": [{"engine": "rtk"}], "isDefault": True}}})

    document, history = await export(daemon), await changes(daemon)
    assert await apply(daemon, document, prune=True) == await apply(daemon, document)
    assert await changes(daemon) == history and "secret-" not in str(document) and key not in str(document)

    other = await Daemon(nursery, tmp_path / "other").start()
    assert "providers.openai.keys.default.apiKeyEnv: names a variable" in await refusal(other, document)
    variables = re.findall(r"OMNIROUTE_\w+", str(document))
    assert len(set(variables)) == len(variables) == 5
    await apply(other, document, secrets={name: f"value-of-{name}" for name in variables})
    await other.restart()
    assert re.sub("_[0-9A-F]{8}", "", str(await export(other))) == re.sub("_[0-9A-F]{8}", "", str(document))
    assert (await other.chat(key=key)).status_code == 200
    assert provider.received[-1].headers["authorization"] == "Bearer value-of-OMNIROUTE_KEY_A_WORK"


async def test_only_prune_removes_and_a_dry_run_says_what_it_would(daemon):
    await daemon.pair()
    await daemon.api("PATCH", "/settings", {"dailyBudgetUsd": 1})
    before = await export(daemon)
    document = {"providers": {"a": before["providers"]["a"] | {"maxConcurrent": 2}}}
    removed = ["changed settings", "removed provider b", "removed model a/m", "removed model b/m", "removed combo c"]
    result = await apply(daemon, document, dryRun=True)
    assert (summary(result["changes"]), summary(result["kept"])) == (["changed provider a"], removed)
    assert await export(daemon) == before
    assert await apply(daemon, document) == result
    assert summary((await apply(daemon, document, prune=True))["changes"]) == removed
    with closing(sqlite3.connect(daemon.folder.store)) as db:
        assert db.execute("SELECT count(*) FROM side_values WHERE key LIKE 'secret/%'").fetchone() == (1,)


@pytest.mark.parametrize("prune", [False, True])
async def test_a_stored_secret_never_follows_to_a_new_address(daemon, prune):
    await apply(daemon, tomllib.loads(EXAMPLE), secrets=SECRETS)
    for section, name, field in (
        ("providers", "openai", "keys.default.apiKeyEnv"),
        ("sources", "brave-search", "tokenEnv"),
    ):
        document = await export(daemon) if prune else {section: {name: {}}}
        document[section][name]["baseUrl"] = "http://127.0.0.1:9/v1"
        assert (await refusal(daemon, document, prune=prune)).startswith(
            f"{section}.{name}.{field}: must be given again"
        )
    document = tomllib.loads(EXAMPLE.replace("tokenEnv", 'baseUrl = "http://127.0.0.1:9"\ntokenEnv'))
    assert summary((await apply(daemon, document, secrets=SECRETS))["changes"]) == ["changed source brave-search"]
    assert "erased" in (await changes(daemon))[0]["whyNoUndo"]


async def test_an_error_names_its_key_repeats_no_secret_and_changes_nothing(daemon):
    before = await export(daemon)
    for text, key in {
        "setings = {}": "setings",
        "settings.timeZone = 'Mars'": "settings.timeZone",
        "providers.x = 1": "providers.x",
        "providers.x.kind = 'openai'": "providers.x.baseUrl",
        "providers.groq.apiKey = 'pasted'": "providers.groq.apiKey",
        "providers.groq.keys.k.apiKeyEnv = 'sk-pasted'": "providers.groq.keys.k.apiKeyEnv",
        "providers.groq.keys.k.apiKeyEnv = 'gsk_pasted'": "providers.groq.keys.k.apiKeyEnv",
        "providers.groq.keys.k.apiKeyEnv = 'BAD'": "providers.groq.keys.k.apiKeyEnv",
        "providers.groq.keys.k.priority = 0": "providers.groq.keys.k.priority",
        "providers.groq.proxyEnv = 'BAD'": "providers.groq.proxyEnv",
        "models.'a/b'.inputPrice = -1": 'models."a/b".inputPrice',
        "combos.x = {models = ['a/b'], config.auto.typo = 1}": "combos.x.config.auto.typo",
        "combos.x = {models = ['a/b'], config.compressionMode = 'no'}": "combos.x.config.compressionMode",
        "combos.x.models = ['nothing']": "combos.x.models[0]",
        "combos = {x.models = ['y'], y.models = ['x']}": "combos.x.models",
        "compression.rtkConfig.typo = 1": "compression.rtkConfig.typo",
        "compressionCombos.p.pipeline = [{engine = 'rtk', typo = 1}]": "compressionCombos.p.pipeline[0].typo",
        "apiKeys = [{name = 'k', sha256 = 'pasted'}]": "apiKeys[0].sha256",
        f"apiKeys = [{{name = 'k', sha256 = '{by_hash('')['sha256']}'}}]": "apiKeys[0].sha256",
        "guardrails.visionBridgeModel = 'no/such'": "guardrails.visionBridgeModel",
        "sources.notion.token = 'pasted'": "sources.notion",
        "sources.memory.typo = 1": "sources.memory.typo",
    }.items():
        document = {"settings": {"dailyBudgetUsd": 1}, **tomllib.loads(text)}
        message = await refusal(daemon, document, secrets={"BAD": "ftp://user:pasted secret@host"})
        assert message.startswith(f"{key}: ") and "pasted" not in message.replace("what was pasted", ""), message
    assert await export(daemon) == before and await changes(daemon) == []


async def test_a_commit_that_fails_at_its_last_event_leaves_nothing(daemon):
    before = await export(daemon)
    with closing(sqlite3.connect(daemon.folder.store)) as db:
        db.execute(
            "CREATE TRIGGER t BEFORE INSERT ON events WHEN new.topic LIKE 'brave%' BEGIN SELECT raise(FAIL, ''); END"
        )
    response = await daemon.http.post("/api/config", json={"document": tomllib.loads(EXAMPLE), "secrets": SECRETS})
    assert response.status_code >= 500 and await export(daemon) == before
    await daemon.restart()
    assert await export(daemon) == before


async def test_changes_made_while_files_are_applied_are_all_kept(daemon):
    async with trio.open_nursery() as nursery:
        for number in range(10):
            nursery.start_soon(daemon.combo, f"one{number}", "a/m")
            nursery.start_soon(apply, daemon, {"combos": {f"two{number}": {"models": ["a/m"]}}})
    assert len((document := await export(daemon))["combos"]) == 20
    await daemon.restart()
    assert await export(daemon) == document


async def test_a_file_may_refer_to_what_it_adds_itself(daemon):
    document = {
        "guardrails": {"visionBridgeModel": "eyes"},
        "combos": {"eyes": {"models": ["inner"], "config": {"compressionMode": "p"}}, "inner": {"models": ["x/m"]}},
        "compressionCombos": {"p": {"pipeline": [{"engine": "rtk"}]}},
        "models": {"x/m": {"vision": True}},
        "providers": {"x": {"baseUrl": "http://127.0.0.1:9/v1"}},
    }
    assert len((await apply(daemon, document))["changes"]) == 6


async def test_only_the_owner_adds_a_key_by_its_hash(daemon):
    await daemon.pair()
    admin = daemon.client(await daemon.key("admin", "*"))
    document = {"apiKeys": [by_hash("sk-any-text"), by_hash("sk-late", expiresAt="2001-01-01T00:00:00Z")]}
    assert (await admin.post("/api/config", json={"document": document})).status_code == 403
    await apply(daemon, document)
    assert [(await daemon.chat(key=key)).status_code for key in ("sk-any-text", "sk-late")] == [200, 401]
    await admin.post("/api/config", json={"document": {"apiKeys": [by_hash("sk-any-text", isActive=False)]}})
    assert (await daemon.chat(key="sk-any-text")).status_code == 401
    assert [each["by"] for each in await changes(daemon, "?limit=2")] == ["test", "owner"]


async def test_undoing_every_change_in_turn_leads_back_through_every_state(daemon):
    states = []
    for request in [
        ("PATCH", "/settings", {"dailyBudgetUsd": 3}),
        ("PATCH", "/settings", {"dailyBudgetUsd": None}),
        ("POST", "/providers", {"name": "a", "baseUrl": "http://127.0.0.1:9/v1", "apiKey": "sk-secret"}),
        ("PATCH", "/providers/a", {"priority": 4, "idleTimeout": 3}),
        ("PATCH", "/models", {"model": "a/m", "inputPrice": 0, "vision": False}),
        ("DELETE", "/models/a/m"),
        ("POST", "/combos", {"name": "c", "models": ["a/m"]}),
        ("PUT", "/combos/c", {"name": "d", "description": "new", "config": {"maxRetries": 2}}),
        ("DELETE", "/combos/d"),
        ("POST", "/keys", {"name": "k", "allowedModels": ["a/*"]}),
        ("PATCH", "/keys/k", {"isActive": False, "allowedModels": [], "weeklyUsageLimitUsd": 2}),
        ("DELETE", "/keys/k"),
        ("POST", "/config", {"document": {"compression": {"rtkConfig": {"intensity": "minimal"}}}}),
        (
            "POST",
            "/config",
            {"document": {"compressionCombos": {"p": {"pipeline": [{"engine": "rtk"}], "isDefault": True}}}},
        ),
        ("PATCH", "/guardrails", {"injection": "block"}),
        ("PATCH", "/settings/memory", {"recall": True}),
        ("DELETE", "/settings/memory"),
    ]:
        states.append(await export(daemon))
        await daemon.api(*request)
    first = await daemon.api("GET", "/changes?limit=10")
    second = await daemon.api("GET", f"/changes?limit=10&before={first['next']}")
    assert second["next"] is None and "sk-secret" not in str(second)
    assert second["changes"][-1]["fields"] == [{"name": "dailyBudgetUsd", "old": None, "new": 3}]
    for change in first["changes"] + second["changes"]:
        response = await undo(daemon, change)
        assert response.status_code == 200, response.text
        assert await export(daemon) == states.pop()
    assert not states and len(await changes(daemon, "?limit=100")) == 34


async def test_an_undo_keeps_later_changes_or_says_why_it_cannot(daemon):
    await daemon.provider("a", prices=None)
    await daemon.api("PATCH", "/providers/a", {"apiKey": "sk-another"})
    await daemon.combo("c", "a/m")
    await daemon.api("PUT", "/combos/c", {"strategy": "random"})
    await daemon.api("PUT", "/combos/c", {"description": "later"})
    _, strategy, added, replaced, _ = await changes(daemon)
    assert replaced["fields"] == [{"name": "keys.default.apiKey", "old": "(secret)", "new": "(another secret)"}]
    for change, cause in ((added, "changed since"), (replaced, "erased")):
        response = await undo(daemon, change)
        assert response.status_code == 409 and cause in change["whyNoUndo"] in response.json()["error"]
    assert (await undo(daemon, strategy)).status_code == 200
    assert (await export(daemon))["combos"]["c"] == {"models": ["a/m"], "strategy": "priority", "description": "later"}

    await daemon.combo("outer", "c")
    await daemon.api("PUT", "/combos/c", {"name": "d"})
    assert (await undo(daemon, (await changes(daemon))[1])).status_code == 200
    assert (await export(daemon))["combos"]["outer"]["models"] == ["combo/c"]
    await daemon.api("DELETE", "/combos/outer")
    await daemon.combo("outer", "a/m")
    assert (await changes(daemon))[1]["whyNoUndo"] == "Another combo has been named outer since."
    assert (await undo(daemon, {"position": 10**30})).status_code == 404


async def test_the_commands_read_a_file_as_windows_saves_it(daemon, shell, tmp_path):
    (file := tmp_path / "omniroute.toml").write_text(EXAMPLE, "utf-8-sig", newline="\r\n")
    output = await shell.run("config", "apply", file, **SECRETS)
    assert "+ combo main" in output and "Applied 9 changes." in output
    exported = await shell.run("config", "export")
    assert tomllib.loads(exported) == await export(daemon)
    assert await shell.run("config", "diff", "--prune", "-", stdin=exported.encode()) == "Nothing would change.\n"
    position = (history := await shell.run("config", "history")).split()[0]
    assert "source brave-search is removed" in await shell.run("config", "undo", position)
    assert not any(secret in output + exported + history for secret in SECRETS.values())
    for data, cause in ((EXAMPLE.encode("utf-16"), "UTF-16"), (b"[settings]\nx = \n", "line 2"), (b"", "empty")):
        assert cause in await shell.run("config", "apply", "--prune", "-", stdin=data, status=1)
