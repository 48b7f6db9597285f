"""Points, badges, the ledger, invites and peers."""

import json
from contextlib import asynccontextmanager

import pytest

from omniroute.base.clock import DAY_MS, HOUR_MS, epoch_ms, moment
from omniroute.extensions.gamification.rules import BADGES, Standing, describe_level
from tests.support.daemon import Daemon, at_once
from tests.support.mcp import checked, official_client

HOUR_S, DAY_S = 3600, 86_400


async def player(daemon, name, *scopes):
    scopes = ["execute:completions", "read:gamification", "write:gamification", *scopes]
    return await daemon.api("POST", "/keys", {"name": name, "scopes": scopes})


async def game(daemon, method, path, body=None):
    return await daemon.api(method, f"/gamification/{path}", body)


@asynccontextmanager
async def tools_of(daemon, key=None):
    """Gives a function that calls a tool: it returns the checked result, or the error's text if one is expected."""
    await daemon.enable_mcp()
    async with official_client(daemon, key and key["key"]) as client:

        async def call(name, *, fails=False, **arguments):
            if not fails:
                return await checked(client, f"gamification_{name}", **arguments)
            result = await client.call_tool(f"gamification_{name}", arguments)
            assert result.is_error
            return result.content[0].text

        yield call


def go_to_a_monday_morning(daemon):
    first = moment(daemon.clock()).replace(year=moment(daemon.clock()).year + 1, month=3, day=1)
    monday_ms = (epoch_ms(first) // DAY_MS + 7 - first.weekday()) * DAY_MS
    daemon.clock.ahead_ms += monday_ms + 9 * HOUR_MS - daemon.clock()


async def test_points_follow_use_and_survive_a_rebuild_and_a_restart(daemon):
    go_to_a_monday_morning(daemon)
    await daemon.pair()
    await daemon.api("PATCH", "/combos/c", {"description": "An edit earns nothing."})
    await daemon.dead_provider("dead")
    ada = await player(daemon, "ada")
    points = []
    for days_later, model in [(0, "dead/m"), (0, "c"), (0, "b/m"), (1, "a/m"), (1, "a/m"), (5, "a/m")]:
        daemon.clock.advance(days_later * DAY_S)
        await daemon.chat(model, key=ada["key"])
        points.append((await game(daemon, "GET", "profile?apiKeyId=ada"))["totalXp"])
    # A failure; request, combo, day and badge; new provider and model; streak of 2; of 3 with its badge; broken.
    assert [now - before for before, now in zip([0, *points], points, strict=False)] == [0, 18, 9, 10, 22, 6]

    async def everything():
        async with tools_of(daemon) as call:
            boards = [(await call("leaderboard", scope=scope))["entries"] for scope in ("global", "weekly", "monthly")]
            return await call("profile", apiKeyId=ada["id"]), await call("badges", apiKeyId="ada"), boards

    profile, badges, boards = before = await everything()
    assert (profile["streak"], profile["longestStreak"]) == (1, 3)
    assert [each["badgeId"] for each in badges["earned"]] == ["first-token", "daily-user"]
    both = [("ada", 65), ("owner", 10)]
    assert [[(row["name"], row["score"]) for row in board] for board in boards] == [both, [("ada", 6)], both]
    await daemon.api("POST", "/log/rebuild")
    assert await everything() == before
    await daemon.restart()
    assert await everything() == before
    daemon.clock.advance(31 * DAY_S)
    profile, _, boards = await everything()
    assert (profile["streak"], profile["totalXp"], boards[1:]) == (0, 65, [[], []])


def test_every_badge_can_be_earned():
    standing = Standing()
    targets = "\n".join(f"p{number}/m" for number in range(10))
    day = {"requests": 300, "request_ms": 300, "combo_uses": 0, "shared": 3000, "combos": 1, "invites": 0}
    for at_ms in range(0, 365 * DAY_MS, DAY_MS):
        assert "secret-badge" not in standing.badges
        standing.add(day | {"hour_ms": at_ms, "last_at_ms": at_ms, "targets": targets})
    assert standing.badges.keys() == BADGES.keys()


@pytest.mark.parametrize(
    ("xp", "level", "tier"),
    [(0, 1, "bronze"), (226, 1, "bronze"), (227, 2, "bronze"), (1280, 4, "bronze"), (16_053, 11, "silver")],
)
def test_levels(xp, level, tier):
    assert (describe_level(xp)["level"], describe_level(xp)["tier"]) == (level, tier)


async def test_a_key_sees_and_spends_only_its_own(daemon):
    await daemon.provider("a")
    ada, bob, boss = await player(daemon, "ada"), await player(daemon, "bob"), await player(daemon, "boss", "manage")
    for key in (ada, bob, bob, boss):
        await daemon.chat("a/m", key=key["key"])
    await game(daemon, "POST", "grant", {"toApiKeyId": "bob", "amount": 5})
    async with tools_of(daemon, ada) as call:
        assert [(row["name"], row["rank"]) for row in (await call("leaderboard"))["entries"]] == [("ada", 2)]
        assert (await call("profile", apiKeyId="ada"))["apiKeyId"] == ada["id"]
        assert len((await call("badges", category="streak"))["definitions"]) == 4
        for name in ("profile", "rank", "badges", "invite"):
            assert ada["id"] in await call(name, apiKeyId=bob["id"], fails=True)
        assert "manage" in await call("anomalies", fails=True)
    async with tools_of(daemon, boss) as call:
        assert [(await call("rank", apiKeyId=name))["rank"] for name in ("bob", "ada", "boss", "x")] == [1, 2, 2, 0]
        assert "owner" in await call("transfer", fromApiKeyId="bob", toApiKeyId="boss", amount=1, fails=True)
    minted = await daemon.client(boss["key"]).post("/api/gamification/grant", json={"toApiKeyId": "boss", "amount": 1})
    assert minted.status_code == 403


async def test_a_transfer_is_booked_once_and_never_overdraws(daemon):
    ada, bob = await player(daemon, "ada"), await player(daemon, "bob")
    await game(daemon, "POST", "grant", {"toApiKeyId": "ada", "amount": 2000})
    once = {"toApiKeyId": bob["id"], "amount": 1000, "idempotencyKey": "my-own-id", "reason": "for the pizza"}
    async with tools_of(daemon, ada) as call:
        assert [each["balance"] for each in await at_once(4, lambda: call("transfer", **once))] == [1000] * 4
        racing = await at_once(5, lambda: call("transfer", toApiKeyId=bob["id"], amount=400))
        assert sorted(each.get("error", "") for each in racing) == ["", "", *["insufficient_balance"] * 3]
        assert (await call("transfer", toApiKeyId=ada["id"], amount=1))["error"] == "self_transfer"
        for wrong in ({"amount": 0}, {"amount": 1.5}, {"amount": 10**30}, {"reason": "x" * 201}):
            assert next(iter(wrong)) in await call("transfer", **once | wrong, fails=True)
        assert "idempotencyKey" in await call("transfer", **once | {"amount": 1}, fails=True)
        assert "No key" in await call("transfer", **once | {"toApiKeyId": "nobody"}, fails=True)
    await daemon.api("POST", "/log/rebuild")
    await daemon.restart()
    assert (await game(daemon, "POST", "transfer", once | {"fromApiKeyId": "ada"}))["balance"] == 200
    ledger = await game(daemon, "GET", "ledger?apiKeyId=ada")
    assert [each["reason"] for each in ledger["entries"]] == ["transfer", "transfer", "for the pizza", "grant"]
    assert [row["score"] for row in (await game(daemon, "GET", "leaderboard?scope=tokens_shared"))["entries"]] == [1800]
    assert b"my-own-id" not in daemon.stored_bytes()


async def test_anomalies_cover_exactly_the_past_hour(daemon):
    go_to_a_monday_morning(daemon)
    await daemon.provider("a")
    ada, bob = await player(daemon, "ada"), await player(daemon, "bob")
    await game(daemon, "POST", "grant", {"toApiKeyId": "ada", "amount": 10**6})
    await daemon.chat("a/m", key=ada["key"])
    daemon.clock.advance(HOUR_S / 2)
    await game(daemon, "POST", "transfer", {"fromApiKeyId": "ada", "toApiKeyId": "bob", "amount": 10**6})
    await daemon.chat("a/m", key=bob["key"])
    daemon.clock.advance(HOUR_S * 0.75)
    async with tools_of(daemon) as call:
        assert (await call("anomalies"))["anomalies"] == [{"apiKeyId": ada["id"], "xpLastHour": 1040, "zScore": 1}]
    daemon.clock.advance(HOUR_S / 2)
    assert await game(daemon, "GET", "anomalies") == {"anomalies": []}


async def test_an_invite_is_redeemed_until_it_is_used_up_revoked_or_expired(daemon):
    ada, bob = await player(daemon, "ada"), await player(daemon, "bob")
    async with tools_of(daemon, ada) as call:
        used, revoked, old = [await call("invite", serverUrl="https://games.example") for _ in range(3)]
        assert "its own" in await call("invite", redeem=used["code"], fails=True)
        assert "serverUrl" in await call("invite", serverUrl="ftp://x", fails=True)
    async with tools_of(daemon, bob) as call:
        assert (await call("invite", redeem=used["token"]))["invitedBy"] == ada["id"]
        assert "already" in await call("invite", redeem=old["code"], fails=True)
        assert (await call("profile"))["totalXp"] == 50
    await game(daemon, "DELETE", f"invites/{revoked['id']}")
    daemon.clock.advance(7 * DAY_S)
    await daemon.restart()
    for invite, words in [(used, "is used up"), (revoked, "No such"), (old, "is expired")]:
        assert words in (await daemon.http.post("/api/gamification/redeem", json={"code": invite["code"]})).text
        assert not any(invite[secret].encode() in daemon.stored_bytes() for secret in ("code", "token"))
    fresh = await game(daemon, "POST", "invites")
    assert [each["id"] for each in (await game(daemon, "GET", "invites"))["invites"]] == [fresh["id"]]


async def test_a_peers_board_is_pulled_on_request_and_kept_apart(daemon, nursery, tmp_path):
    peer = await Daemon(nursery, tmp_path / "peer").start()
    await peer.pair()
    token = (await peer.api("POST", "/cli/tokens", {"name": "friend"}))["token"]
    await game(daemon, "POST", "servers", {"name": "lab", "url": peer.url + "/", "token": token})
    async with tools_of(daemon) as call:
        assert [each["status"] for each in (await call("servers"))["servers"]] == ["disconnected"]
    assert (await game(daemon, "POST", "servers/lab/sync"))["status"] == "connected"
    assert await game(daemon, "GET", "leaderboard") == {"entries": []}
    await peer.api("DELETE", "/keys/friend")
    await daemon.restart()
    assert "HTTP 401" in (await game(daemon, "POST", "servers/lab/sync"))["errorMessage"]
    assert (await game(daemon, "GET", "servers/lab"))["entries"] == [{"apiKeyId": "owner", "score": 10}]
    for wrong in ({"url": daemon.url}, {"name": "a/b"}, {"token": "two words"}):
        refused = await daemon.http.post("/api/gamification/servers", json={"name": "new", "url": peer.url} | wrong)
        assert [each["field"] for each in refused.json()["error"]["details"]] == list(wrong)
    await game(daemon, "DELETE", "servers/lab")
    assert not any(text.encode() in daemon.stored_bytes() for text in (token, "HTTP 401"))


async def test_commands(daemon, shell):
    await player(daemon, "ada")
    await shell.run("gamification", "grant", "owner", "1500")
    assert "500 left" in await shell.run("gamification", "transfer", "ada", "1000")
    assert "only 500" in await shell.run("gamification", "transfer", "ada", "1000", status=1)
    await shell.run("gamification", "redeem", await shell.run("gamification", "invite"), "--key", "ada")
    board = json.loads(await shell.run("gamification", "leaderboard", "--json"))
    assert [(row["name"], row["score"]) for row in board] == [("ada", 50), ("owner", 11)]
    assert "No key" in await shell.run("gamification", "profile", "adda", status=1)
