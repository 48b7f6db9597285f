import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests.support.daemon import at_once, text_of, until
from tests.support.extensions import active_plugin, approved_plugin, has_ended, plugin_folder
from tests.support.provider import error

ASKED_TO = """
def onRequest(it):
    match it["body"].get("user"):
        case "crash": os._exit(1)
        case "hang": time.sleep(60)
        case "raise": raise ValueError("the prompt's own words")
        case "misspell": return {"block": True}
        case "spoil": return {"body": {}}
"""


def installed(daemon):
    return list(daemon.folder.installed.glob("*/*"))


async def test_the_example_from_the_command_line(daemon, shell, tmp_path):
    provider, _ = await daemon.pair()
    await shell.run("plugins", "new", str(folder := tmp_path / "mine"))
    said = await shell.run("plugins", "install", str(folder))
    assert "awaits the owner's approval" in await shell.run("plugins", "activate", "keep-private", status=1)
    await shell.run(*re.search("omniroute (approvals .*)", said)[1].split())
    await shell.run("plugins", "activate", "keep-private")
    assert "Bluebird" not in await shell.run("plugins", "config", "keep-private", "terms=Bluebird, Café")
    await daemon.restart()
    blocked = await daemon.chat(messages=[{"role": "user", "content": "At the CAFÉ"}])
    assert (blocked.status_code, blocked.json()["error"]["code"], provider.received) == (403, "plugin_blocked", [])
    assert "plugin_blocked" in json.dumps(await daemon.explain(blocked))
    assert (await daemon.chat()).is_success and b"Bluebird" not in daemon.stored_bytes()
    assert [each["totalCalls"] for each in await shell.json("plugins", "runs")] == [2]


async def test_nothing_runs_before_the_owner_approves_exactly_that_content(daemon, tmp_path):
    await daemon.pair()
    ran = tmp_path / "ran"
    folder = plugin_folder(tmp_path, code=f"open('{ran}', 'w')\ndef onRequest(it): pass", enabledByDefault=True)
    sha256 = (await daemon.tool("plugin_install", path=str(folder)))["plugin"]["sha256"]
    assert not (await daemon.tool("plugin_activate", name="p"))["success"]
    manager = daemon.client(await daemon.key("manage", "*"))
    assert (await manager.post(f"/api/approvals/{sha256}")).status_code == 403 and not ran.exists()
    await daemon.api("POST", f"/approvals/{sha256[:12]}")
    assert ran.exists() and (await daemon.chat()).is_success

    await daemon.stop()
    ran.unlink()
    (installed(daemon)[0] / "json.py").write_text("")
    await daemon.start()
    assert "content_changed" in (await daemon.chat()).text and not ran.exists()
    assert "have changed" in (await daemon.tool("plugin_list", status="error"))["plugins"][0]["error"]
    await daemon.tool("plugin_install", path=str(folder))
    await until(ran.exists)
    await daemon.api("DELETE", f"/approvals/{sha256}")
    assert (await daemon.tool("plugin_list"))["plugins"][0]["status"] == "inactive"
    assert (await daemon.api("GET", "/approvals"))["approvals"][0]["status"] == "waiting"


async def test_an_unapproved_version_neither_shows_nor_loses_a_setting(daemon, tmp_path):
    async def config_under(version, **schema):
        await daemon.tool("plugin_install", path=str(plugin_folder(tmp_path, version=version, configSchema=schema)))
        return (await daemon.tool("plugin_configure", name="p"))["config"]

    first = {"token": {"type": "string", "secret": True}, "n": {"type": "number"}}
    await config_under("1.0.0", **first)
    await daemon.tool("plugin_configure", name="p", config={"token": "1234", "n": 2})
    assert await config_under("2.0.0", token={"type": "string"}) == {"token": "[hidden]"}
    assert await config_under("1.0.0", **first) == {"token": "[hidden]", "n": 2}


async def test_hooks_run_side_by_side_and_may_write_files(daemon, tmp_path):
    await daemon.pair()
    code = "import threading\nall = threading.Barrier(5)\ndef onRequest(it): all.wait(); open('log', 'a')"
    await active_plugin(daemon, plugin_folder(tmp_path, code=code))
    for _ in range(2):
        assert all(each.is_success for each in await at_once(5, daemon.chat))
        await daemon.restart()


async def test_a_busy_plugin_ends_with_a_daemon_that_is_killed(shell, tmp_path):
    code = f"print(os.getpid(), file=open('{tmp_path}/pid', 'w'), flush=True)"
    code += "\nimport atexit; atexit.register(time.sleep, 60)"
    said = await shell.run("plugins", "install", str(plugin_folder(tmp_path, code=code)))
    await shell.run("approvals", "approve", said.split()[-1])
    await shell.run("plugins", "activate", "p")
    os.kill((await shell.json("status"))["pid"], signal.SIGKILL)
    await until(lambda: has_ended(tmp_path / "pid"))


async def test_hooks_chain_in_order_with_a_bare_environment(daemon, tmp_path):
    await daemon.restart(environ={"PATH": os.environ["PATH"], "SOME_API_KEY": "secret"})
    provider, _ = await daemon.pair()
    first = """
    def onRequest(it):
        print("noise")
        return {"body": it["body"] | {"user": "z", "stream": False}, "metadata": {"keys": "KEY" in str(os.environ)}}
    """
    second = """
    def onRequest(it): return {"body": it["body"] | {"user": f"{it['body']['user']}a{it['metadata']['keys']}"}}
    def onResponse(it):
        it["response"]["choices"][0]["message"]["content"] = f"{it['provider']} {it['usage']['usd']}"
        return {"response": it["response"]}
    """
    await active_plugin(daemon, plugin_folder(tmp_path, "a", second))
    await active_plugin(daemon, plugin_folder(tmp_path, "z", first, priority=1))
    pretty = json.dumps({"model": "c", "messages": [{"role": "user", "content": "a\nb"}]}, indent=2)
    assert text_of(await daemon.http.post("/v1/chat/completions", content=pretty)) == "a 0.002"
    assert provider.received[0].body["user"] == "zaFalse"
    routed = await daemon.tool("route_request", model="c", messages=[{"role": "user", "content": "Hi"}])
    assert routed["response"]["content"] == "a 0.002"
    streamed = await daemon.chat(stream=True)
    assert streamed.text.endswith("[DONE]\n\n") and provider.received[-1].body["stream"]
    assert {text_of(each) for each in await at_once(20, daemon.chat)} == {"a 0.002"}


@pytest.mark.parametrize("fault", ["crash", "hang", "raise", "misspell", "spoil"])
async def test_a_failing_hook_refuses_its_request_and_the_next_is_served(daemon, tmp_path, fault):
    provider, _ = await daemon.pair()
    await active_plugin(daemon, plugin_folder(tmp_path, code=ASKED_TO, timeoutMs=500 if fault == "hang" else 10_000))
    failed = await daemon.chat(user=fault)
    assert (failed.status_code, failed.json()["error"]["code"], provider.received) == (503, "plugin_failed", [])
    assert (await daemon.chat()).is_success
    if fault == "raise":
        assert "own words" in (await daemon.tool("plugin_executions", name="p"))["metrics"][1]["errorMessage"]
        assert "own words" not in failed.text and b'own words")' in daemon.stored_bytes()
        assert daemon.stored_bytes().count(b"own words") == 1


async def test_a_plugins_life_and_its_upgrade(daemon, tmp_path):
    await daemon.provider("a", error(400, "No."))
    steps = ("onInstall", "onActivate", "onDeactivate", "onUninstall", "onError")
    code = "\n".join(f"def {it}(it): print('{it}', os.getpid(), file=open('{tmp_path}/steps', 'a'))" for it in steps)
    schema = {"n": {"type": "number", "max": 5, "default": 1}, "m": {"type": "select", "enum": ["x"]}}
    await active_plugin(daemon, plugin_folder(tmp_path, code=code, configSchema=schema))
    await daemon.chat("a/m")
    for config, words in [({"n": 6}, "at most 5"), ({"m": "y"}, "one of x"), ({"o": 1}, "not a setting")]:
        assert words in (await daemon.tool("plugin_configure", name="p", config=config))["error"]
    await daemon.tool("plugin_configure", name="p", config={"n": 4, "m": "x"})

    newer = plugin_folder(tmp_path, code=code, version="1.10.0", configSchema={"n": schema["n"]})
    assert "Deactivate" in (await daemon.http.post("/api/tools/plugin_install", json={"path": str(newer)})).text
    await daemon.tool("plugin_deactivate", name="p")
    await approved_plugin(daemon, newer)
    assert (await daemon.tool("plugin_configure", name="p"))["config"] == {"n": 4} and len(installed(daemon)) == 1
    for step in ("activate", "deactivate", "uninstall"):
        assert (await daemon.tool(f"plugin_{step}", name="p"))["success"]
    seen = [line.split() for line in (tmp_path / "steps").read_text().splitlines()]
    assert [it for it, _ in seen] == [*steps[:2], "onError", "onDeactivate", *steps[:4]]
    await until(lambda: not any(Path("/proc", pid).exists() for _, pid in seen))
    assert installed(daemon) == [] and (await daemon.api("GET", "/approvals"))["approvals"] == []


@pytest.mark.parametrize(
    ("code", "words"), [("import nothing_such", "nothing_such"), ("print('Hi')", "'Hi' to stdout")]
)
async def test_one_that_cannot_start_says_why_and_holds_nothing_up(daemon, tmp_path, code, words):
    await daemon.pair()
    await approved_plugin(daemon, plugin_folder(tmp_path, code=f"{code}\nos.sys.stdout.flush()\n{ASKED_TO}"))
    assert words in (await daemon.tool("plugin_activate", name="p"))["error"]
    assert (await daemon.chat()).is_success


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        ({"name": "../up"}, "name"),
        ({"version": "1.0"}, "version"),
        ({"main": "../main.py"}, "not a file within"),
        ({"hooks": {"onReqest": True}}, "onReqest"),
        ({"integrity": "sha256-AAAA"}, "integrity"),
        ({"configSchema": {"n": {"type": "number", "default": "x"}}}, "default of n"),
        ({"link": True}, "is a link"),
        ({"hook": {}}, "hook: is not a known field"),
        ({"configSchema": {"n": {"type": "string", "secrets": True}}}, "secrets"),
    ],
)
async def test_a_bad_folder_is_refused_and_leaves_nothing(daemon, manifest, words):
    folder = plugin_folder(daemon.folder.plugins)
    file = folder / "plugin.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | manifest))
    if "link" in manifest:
        (folder / "more.py").symlink_to(file)
    good = plugin_folder(daemon.folder.plugins, "good") / "plugin.json"
    good.write_text(good.read_text().replace(",", ",\r\n"), "utf-8-sig")
    found = await daemon.tool("plugin_scan")
    assert found["discovered"] == 1 and words in found["errors"][0]["error"]
    assert [each.name[:5] for each in installed(daemon)] == ["good-"]
    assert (await daemon.tool("plugin_scan"))["discovered"] == 0
