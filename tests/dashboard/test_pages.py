import re

import pytest

from tests.support import outputs
from tests.support.dashboard import PAGES, Visitor, words_of
from tests.support.extensions import plugin_folder
from tests.support.mcp import Session
from tests.support.provider import Provider, error

MARKUP = "<script>\"'&{{7*7}}"


@pytest.fixture
async def visitor(daemon):
    return await Visitor(daemon).sign_in()


async def test_only_a_fresh_link_of_the_owners_opens_it(daemon, visitor, shell):
    stranger = daemon.client(daemon.token)
    assert (await daemon.client(await daemon.key("manage", "*")).post("/api/dashboard/links")).status_code == 403
    stale = (await shell.run("dashboard")).strip()
    daemon.clock.advance(301)
    for path in (visitor.link, stale, *(f"/dashboard{page}" for page in (*PAGES, "/live", "/other"))):
        refused = await stranger.get(path)
        assert refused.status_code == 401 and "omniroute dashboard" in refused.text, path
    await daemon.restart()
    policy = (await visitor.get("")).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    cookie = {"cookie": "=".join(*visitor.http.cookies.items())}
    assert (await daemon.client(**cookie).get("/api/keys")).status_code == 401
    assert (await daemon.client(**cookie, host="rebound.example").get("/dashboard")).status_code == 401
    daemon.clock.advance(7 * 86_400)
    assert (await visitor.http.get("/dashboard")).status_code == 401


async def test_the_cookie_alone_changes_nothing(daemon, visitor):
    assert not any([visitor.csrf in (await visitor.get(page)).text for page in PAGES])
    for csrf in ("", "é", (await Visitor(daemon).sign_in()).csrf):
        assert (await visitor.send("/keys", "create_key", name="k", csrf=csrf)).status_code == 403
    visitor.http.headers["origin"] = "http://127.0.0.1:1"
    assert (await visitor.send("/keys", "create_key", name="k")).status_code == 403
    assert (await daemon.api("GET", "/keys"))["keys"] == []


async def test_a_provider_and_a_combo_from_start_to_end(daemon, visitor, nursery):
    assert "Get started" in words_of(await visitor.get(""))
    await daemon.provider("bad", error(500))
    good = await nursery.start(Provider().serve)
    await visitor.do("/providers", "add_provider", name="good", baseUrl=good.url, apiKey="sk-first-secret")
    await visitor.do("/providers/good", "save_key", name="default", apiKey="sk-second-secret")
    await visitor.do("/providers/good", "set_model", model="m", inputPrice="$1", outputPrice="2")
    await visitor.do("/providers/good", "edit_provider", maxConcurrent="4")
    tested = await visitor.do("/providers/good", "test_model", model="m")
    assert "It answered: Hello" in words_of(tested) and "-secret" not in tested.text
    assert good.received[0].headers["authorization"] == "Bearer sk-second-secret"

    made = await visitor.do("/combos", "create_combo", name="a/b c", strategy="priority", models="good/m\r\n")
    path = made.url.path.removeprefix("/dashboard")
    await visitor.do(path, "add_member", models="bad/m")
    combo = await daemon.api("GET", path)
    move = {"subject": combo["models"][1]["id"], "seen": combo["updatedAt"], "to": 0}
    daemon.clock.advance(1)
    await visitor.do(path, "move_member", **move)
    assert "changed elsewhere" in words_of(await visitor.send(path, "move_member", **move))

    seen = re.search('data-seen="(.*?)"', (await visitor.get("")).text)[1]
    assert (await visitor.http.get(f"/dashboard/live?seen={seen}")).status_code == 204
    id = (await daemon.chat("a/b c")).headers["x-request-id"]
    assert "a/b c answered after 1 failed good/m" in words_of(await visitor.get(f"/live?seen={seen}"))
    assert re.search("bad/m .*500.*good/m .*0.002 .*same route", words_of(await visitor.get(f"/requests/{id}")))
    assert "2 of 2 answered" in words_of(await visitor.do(path, "test_combo"))
    assert "Of 1 requests, 0 would" in words_of(await visitor.do("/replay", "compare", since="1d", strategy="lkgp"))
    await visitor.do(path, "remove_combo")
    assert "good" not in words_of(await visitor.do("/providers/good", "remove_provider")).partition("Removed good")[2]


@pytest.mark.parametrize(
    ("path", "action", "typed", "wrong"),
    [
        ("/providers", "add_provider", {"name": "mine", "baseUrl": MARKUP}, "baseUrl"),
        ("/combos", "create_combo", {"name": "main", "models": MARKUP}, "models"),
        ("/keys", "create_key", {"name": MARKUP, "dailyUsageLimitUsd": "1,5"}, "dailyUsageLimitUsd"),
        ("/keys", "create_key", {"name": MARKUP, "scopes": "read:nothing"}, "scopes"),
        ("/keys", "create_key", {"name": "k", "dailyUsageLimitUsd": "0"}, "dailyUsageLimitUsd"),
        ("", "set_budgets", {"dailyBudgetUsd": "3", "weeklyBudgetUsd": "-1"}, "weeklyBudgetUsd"),
        ("/sources/local-corpus", "set_source", {"rootPath": MARKUP}, "rootPath"),
    ],
)
async def test_a_form_keeps_what_was_typed_and_marks_the_wrong_field(visitor, path, action, typed, wrong):
    reply = await visitor.send(path, action, **typed)
    assert reply.status_code == 400 and re.findall('name="(\\w+)" aria-invalid', reply.text) == [wrong]
    escaped = "&lt;script&gt;&#34;&#39;&amp;{{7*7}}"
    assert all(text.replace(MARKUP, escaped) in reply.text for text in typed.values()) and MARKUP not in reply.text


async def test_every_page_shows_users_text_as_text(daemon, visitor, tmp_path):
    await daemon.pair()
    made = await visitor.do(
        "/keys", "create_key", name=MARKUP, scopes="*", dailyUsageLimitUsd="1", expiresAt="2099-01-01"
    )
    key = re.search(r"sk-omni-\w{48}", made.text)[0]
    assert key not in (await visitor.http.get(made.url)).text
    id = (await daemon.chat("a/" + MARKUP, key=key)).headers["x-request-id"]
    await daemon.tool("plugin_install", path=str(plugin_folder(tmp_path, description=MARKUP)))
    await daemon.enable_mcp()
    await (await Session(daemon.client(key)).open()).call("get_health")
    for path in (*PAGES, f"/requests/{id}", "/providers/a", "/combos/c", f"/mcp?tool={MARKUP}&offset=x"):
        assert "<script>" not in (await visitor.get(path)).text, path
    for source in (await daemon.api("GET", "/settings/sources"))["sources"]:
        await visitor.get(f"/sources/{source['name']}")
    assert f"streamable-http {MARKUP}" in words_of(await visitor.get("/mcp"))
    assert "No client is connected" in words_of(await visitor.do("/mcp", "restart_mcp"))
    assert (await visitor.http.get("/dashboard/combos/none")).status_code == 404


async def test_switches_approvals_and_the_preview(daemon, visitor, tmp_path):
    sha256 = (await daemon.tool("plugin_install", path=str(plugin_folder(tmp_path))))["plugin"]["sha256"]
    assert "awaits" in words_of(await visitor.send("/extensions", "switch_plugin", subject="p", on="1"))
    await visitor.do("/extensions", "approve", subject=sha256)
    assert "p is active" in words_of(await visitor.do("/extensions", "switch_plugin", subject="p", on="1"))
    await visitor.do("/extensions", "set_guardrails", piiRequests="mask", piiReplies="off", injection="warn")
    await visitor.do("/sources/memory", "set_source", recall="on", maxTokens="50")
    await visitor.do("/compression", "set_compression", enabled="on", defaultMode="rtk")
    assert (await daemon.api("GET", "/guardrails"))["piiRequests"] == "mask"
    assert (await daemon.api("GET", "/settings/memory"))["maxTokens"] == 50
    shown = await visitor.do("/compression", "preview", text=outputs.PYTEST, command="pytest", mode="rtk")
    assert float(re.search(r"([0-9.]+)% less", shown.text)[1]) > 30


async def test_a_change_is_undone(daemon, visitor):
    await visitor.do("", "set_budgets", dailyBudgetUsd="3")
    position = re.search('"undo"><input[^>]*value="([0-9]+)"', (await visitor.get("/changes")).text)[1]
    await visitor.do("/changes", "undo", subject=position)
    assert (await daemon.api("GET", "/settings"))["dailyBudgetUsd"] is None


async def test_requests_are_listed_in_pages_and_by_key(daemon):
    await daemon.pair(error(500))
    key = await daemon.key("execute:completions", "read:usage")
    ids = [(await daemon.chat(key=key if number == 2 else None)).headers["x-request-id"] for number in range(5)]
    listed, query = [], {"next": 0}
    while query["next"] is not None:
        listed += (query := await daemon.api("GET", f"/requests?limit=2&before={query['next']}"))["requests"]
    assert [each["requestId"] for each in listed] == ids[::-1]
    assert [each["requestId"] for each in (await daemon.client(key).get("/api/requests")).json()["requests"]] == [
        ids[2]
    ]


async def test_an_old_tab_changes_only_what_was_typed_in_it(daemon, visitor):
    await daemon.pair()
    await daemon.api("PATCH", "/settings", {"monthlyBudgetUsd": 50})
    await visitor.do("", "set_budgets", dailyBudgetUsd="5", monthlyBudgetUsd="")
    assert (await daemon.api("GET", "/settings")).items() >= {"dailyBudgetUsd": 5, "monthlyBudgetUsd": 50}.items()
    await visitor.do("/providers/a", "edit_provider", idleTimeout="30")
    assert 'name="was:idleTimeout" value="30"' in (await visitor.get("/providers/a")).text
    await visitor.do("/providers/a", "edit_provider", idleTimeout="", **{"was:idleTimeout": "30"})
    assert (await daemon.api("GET", "/providers/a"))["node"]["idleTimeout"] is None


async def test_the_overview_names_what_goes_wrong(daemon, visitor):
    await daemon.dead_provider("dead")
    await daemon.provider("locked", error(401))
    for model in ("dead/m", "locked/m", "nope"):
        await daemon.chat(model)
    shown = words_of(await visitor.get(""))
    assert all(words in shown for words in ("dead failing", "locked key refused", "refused model_not_found"))
