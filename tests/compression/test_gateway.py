import json
import re

import pytest

from omniroute.compression.rtk import engine
from tests.support.daemon import MESSAGES
from tests.support.mcp import checked, official_client
from tests.support.outputs import LOG, PYTEST, ROWS, TREE
from tests.support.provider import whole
from tests.support.vendors import add_vendor

PROSE = "Could you please explain the difference between the two of them?"
RETRIEVE = [{"type": "function", "function": {"name": "mcp__omniroute__omniroute_ccr_retrieve"}}]


def exchange(format, id, output, name="Bash", **arguments):
    text = json.dumps(arguments)
    if format == "openai":
        call = {"id": id, "type": "function", "function": {"name": name, "arguments": text}}
        return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": id, "content": output}]
    if format == "responses":
        call = {"type": "function_call", "call_id": id, "name": name, "arguments": text}
        return [call, {"type": "function_call_output", "call_id": id, "output": output}]
    result = {"type": "tool_result", "tool_use_id": id, "content": [{"type": "text", "text": output}]}
    call = {"type": "tool_use", "id": id, "name": name, "input": arguments}
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]


async def enable(daemon, **settings):
    return await daemon.api("PATCH", "/settings/compression", {"enabled": True, "defaultMode": "stacked", **settings})


@pytest.mark.parametrize(
    ("format", "path"), [("openai", "chat/completions"), ("responses", "responses"), ("anthropic", "messages")]
)
async def test_every_format_is_compressed_to_the_same_bytes_on_every_turn(daemon, format, path):
    provider, main = await add_vendor(daemon, "a", format), "input" if format == "responses" else "messages"
    history = [{"role": "user", "content": PROSE}, *exchange(format, "t1", PYTEST, command="pytest -v")]
    history += exchange(format, "t2", LOG, "Read", file_path="a.log") + exchange(
        format, "t3", TREE, "mcp__web__browser_snapshot"
    )

    async def sent(**headers):
        body = {"model": "a/m", main: history} | ({"max_tokens": 9} if format == "anthropic" else {})
        response = await daemon.http.post(f"/v1/{path}", json=body, headers=headers)
        assert response.is_success, response.text
        return provider.received[-1].body[main]

    assert await sent(**{"x-omniroute-compression": "rtk"}) == history
    await enable(daemon)
    first = await sent()
    assert first[0]["content"] == "explain difference between two of them?" and first[3:5] == history[3:5]
    assert "rtk folded 51" in str(first[2]) and "generic" not in str(first[6]) and "ccr" not in str(first).lower()
    history += exchange(format, "t1", PYTEST, command="cat out.txt")
    await daemon.restart()
    for _ in range(2):
        again = await sent()
        assert again[: len(first)] == first and "PASSED" in str(again[-1])
    assert (await sent(**{"x-omniroute-compression": "off"}))[:7] == history[:7]


async def test_a_marker_is_sent_only_when_it_can_be_opened_and_outlives_a_restart(daemon):
    provider, _ = await daemon.pair()
    await enable(daemon)
    history = [*MESSAGES, *exchange("openai", "t1", original := json.dumps(ROWS), command="curl x")]
    key = await daemon.key("*")
    await daemon.chat(messages=history, tools=RETRIEVE, key=await daemon.key("execute:completions"))
    for _ in range(2):
        await daemon.restart()
        await daemon.chat(messages=history, tools=RETRIEVE, key=key)
    blind, first, second = (each.body["messages"][2]["content"] for each in provider.received)
    assert "CCR" not in blind and first == second and len(json.loads(first)) == 3
    wanted = {"hash": re.search(r"hash=(\w+)", first)[1]}
    for asker, found in ((key, original), (daemon.token, original), (await daemon.key("*"), None)):
        assert (await daemon.client(asker).post("/api/tools/ccr_retrieve", json=wanted)).json().get("content") == found


async def test_the_strongest_choice_wins_and_a_trigger_leaves_earlier_turns_alone(daemon):
    provider, _ = await daemon.pair()
    history = [
        *MESSAGES,
        *exchange("openai", "t1", PYTEST, command="pytest"),
        *exchange("openai", "t2", PYTEST, command="pytest"),
    ]

    async def chosen(asked=""):
        return (await daemon.chat(messages=history, headers={"x-omniroute-compression": asked})).headers[
            "x-omniroute-compression"
        ]

    await enable(daemon, defaultMode="off", autoTriggerTokens=900)
    assert await chosen("nonsense") == "lite; source=auto-trigger"
    assert [each["content"] == PYTEST for each in provider.received[0].body["messages"][2::2]] == [True, False]
    await enable(daemon, comboOverrides={"c": "rtk"})
    assert [await chosen(), await chosen("engine:caveman")] == ["rtk; source=combo", "standard; source=request-header"]
    await daemon.api(
        "POST", "/context/combos", {"name": "Terse", "pipeline": [{"engine": "caveman"}], "outputMode": True}
    )
    await daemon.api("PATCH", "/combos/c", {"config": {"compressionMode": "terse"}})
    assert await chosen() == "standard; source=combo"
    wish, *rest = provider.received[-1].body["messages"]
    assert "tersely" in wish["content"] and rest == history
    for mode, engines in {"rtk": ["rtk", "rtk"], "stacked": ["rtk", "caveman"]}.items():
        steps = [{"engine": engine} for engine in engines]
        await daemon.api("POST", "/context/combos", {"name": f"my-{mode}", "pipeline": steps})
        assert await chosen(f"my-{mode}") == f"{mode}; source=request-header"
    refused = await daemon.http.patch(
        "/api/settings/compression", json={"stackedPipeline": [{"engine": "rtk", "intensity": "full"}]}
    )
    assert "stackedPipeline[0]" in refused.text


async def test_a_failure_sends_the_original_and_is_counted(daemon, monkeypatch):
    provider, _ = await daemon.pair()
    await enable(daemon)
    monkeypatch.setattr(engine, "compress", lambda *_: 1 / 0)
    await daemon.chat(messages=(history := exchange("openai", "t1", PYTEST, command="pytest")))
    assert provider.received[0].body["messages"] == history
    assert (await daemon.api("GET", "/context/analytics"))["validationFallbacks"] == 1


async def test_the_tools_set_it_up_and_report_savings_net_of_a_lost_cache(daemon):
    cached = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 1000}}
    await daemon.pair(whole(), whole(usage=cached))
    await daemon.api("PATCH", "/models", {"model": "a/m", "cachedPrice": 0.1})
    await daemon.enable_mcp()
    history = [
        *MESSAGES,
        *exchange("openai", "t1", PYTEST, command="pytest"),
        {"role": "assistant", "content": "So"},
        *MESSAGES,
    ]
    async with official_client(daemon) as client:
        settings = (await checked(client, "set_compression_engine", engine="rtk", cavemanIntensity="lite"))["settings"]
        assert (
            settings["enabled"],
            settings["engines"]["rtk"]["enabled"],
            settings["stackedPipeline"][1]["intensity"],
        ) == (True, True, "lite")
        assert (await checked(client, "compression_configure", targetRatio=0.5))["settings"]["targetRatio"] == 0.5
        usd = []
        for _ in range(2):
            saved = (await daemon.explain(await daemon.chat(messages=history)))["compression"]["estimatedTokensSaved"][
                "rtk"
            ]
            usd.append((await checked(client, "compression_status"))["analytics"]["realUsage"]["estimatedUsdSaved"])
        assert usd[0] == pytest.approx(((1000 + saved) * 0.1 - 1000) / 1e6) and usd[1] - usd[0] == pytest.approx(
            saved * 0.1 / 1e6
        )
        stats = await checked(client, "compression_combo_stats", since="24h")
        assert stats["byMode"]["rtk"]["tokensSaved"] == stats["last24h"][-1]["tokensSaved"] == 2 * saved > 1000
        [default] = (await checked(client, "list_compression_combos"))["combos"]
        assert (await checked(client, "compression_combo_stats", comboId=default["id"]))["combo"]["count"] == 0


async def test_a_filter_is_learned_from_samples_that_are_kept_only_on_request(daemon):
    provider, _ = await daemon.pair()
    await daemon.enable_mcp()

    async def run(number):
        output = (
            f"warming unit {number}.2 of the fleet\n" * 2
            + f"warning: slow disk\n{'token=hunter2 ' * 20}\n{number} hosts done"
        )
        await daemon.chat(messages=exchange("openai", "t1", output, command="ship all"))

    await enable(daemon)
    await run(1)
    assert not daemon.folder.rtk.exists()
    await enable(daemon, rtkConfig={"rawOutputRetention": "always"})
    for number in (2, 3, 3):
        await run(number)
    async with official_client(daemon) as client, official_client(daemon, await daemon.key("*")) as other:
        assert [(await checked(each, "rtk_discover"))["sampleCount"] for each in (client, other)] == [2, 0]
        draft = (await checked(client, "rtk_learn", command="Ship all"))["filter"]
    assert b"hunter2" not in daemon.stored_bytes() and len(draft["rules"]["dropPatterns"]) == 1
    (daemon.folder.rtk / "filters.json").write_text(
        json.dumps((await daemon.tool("rtk_learn", command="ship all"))["filter"])
    )
    await run(4)
    assert re.fullmatch(
        r"warning: slow disk\n.*\n4 hosts done\n\[rtk folded 2 of 5 lines\]",
        provider.received[-1].body["messages"][1]["content"],
    )


async def test_our_own_results_have_their_trees_folded_but_stored_text_comes_back_exactly(daemon):
    await daemon.pair(whole(TREE))
    await daemon.api("PATCH", "/settings/compression", {"mcpAccessibility": {"maxTextChars": 900}})
    content = (await daemon.tool("route_request", model="c", messages=MESSAGES))["response"]["content"]
    assert content.startswith('link "Item 0" [ref=b0]; ') and len(content) < 1100
    assert (await daemon.tool("ccr_retrieve", hash=re.search(r"hash=(\w+)", content)[1]))["content"] == TREE


async def test_descriptions_are_compressed_unless_the_setting_or_a_variable_says_no(daemon, shell):
    async def size(**environ):
        async with shell.mcp(**environ) as client:
            estimate = (await checked(client, "compression_status"))["analytics"]["mcpDescriptionCompression"]
            assert estimate["charsAfter"] == sum(len(tool.description) for tool in (await client.list_tools()).tools)
            return estimate["charsSaved"]

    assert await size() > 100
    assert (
        await size(OMNIROUTE_MCP_COMPRESS_DESCRIPTIONS="false")
        == await size(OMNIROUTE_MCP_DESCRIPTION_COMPRESSION="0")
        == 0
    )
    await daemon.tool("compression_configure", mcpDescriptionCompressionEnabled=False)
    assert await size() == 0


async def test_a_mode_or_filter_that_does_not_exist_is_refused(daemon):
    await daemon.provider("a")
    combo = {"name": "c", "models": ["a/m"], "config": {"compressionMode": "nope"}}
    assert "config.compressionMode" in (await daemon.http.post("/api/combos", json=combo)).text
    refused = await daemon.http.patch("/api/settings/compression", json={"rtkConfig": {"disabledFilters": ["nope"]}})
    assert refused.status_code == 400 and "no filter is named 'nope'" in refused.text
