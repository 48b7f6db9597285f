"""Where providers and histories depart from the clean case."""

import json
from base64 import b64decode
from struct import unpack

import pytest

from tests.support.daemon import MESSAGES, events_of
from tests.support.provider import Reply, chunk, ending, error, event, json_reply, text
from tests.support.vendors import Says, add_vendor, vendor

TOOL = {"name": "f", "input_schema": {"type": "object"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


async def messages(daemon, model="a/m", history=MESSAGES, headers=None, **fields):
    body = {"model": model, "messages": history, "max_tokens": 4000, **fields}
    return await daemon.http.post("/v1/messages?beta=true", json=body, headers=headers)


async def respond(daemon, model="a/m", client=None, **fields):
    return await (client or daemon.http).post("/v1/responses", json={"model": model, "input": "Hi", **fields})


def exchange(id="t1", name="f", result="Done", before=()):
    call = {"role": "assistant", "content": [*before, {"type": "tool_use", "id": id, "name": name, "input": {}}]}
    return [
        *MESSAGES,
        call,
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]},
    ]


async def test_reasoning_goes_back_only_to_its_issuer_for_its_caller_and_else_a_filler_does(daemon):
    provider = await add_vendor(daemon, "a", "openai", Says(calls=[("t1", "f", {})], thought="Mine"), preset="deepseek")
    await messages(daemon, tools=[TOOL])
    await messages(daemon, history=exchange())
    await messages(daemon, history=exchange(), headers={"x-api-key": await daemon.key("*"), "authorization": ""})
    assert [each.body["messages"][1]["reasoning_content"] for each in provider.received[1:]] == ["Mine", " "]


async def test_a_signature_is_left_out_for_others_and_dropped_once_when_refused(daemon):
    says = Says(calls=[("t1", "f", {})], thought="Hmm")
    issuer, other = await add_vendor(daemon, "a", "anthropic", says), await add_vendor(daemon, "b", "anthropic")
    thinking = {"type": "enabled", "budget_tokens": 2000}
    signed = (await messages(daemon, thinking=thinking)).json()["content"][0]
    history = exchange(before=[signed, {"type": "thinking", "thinking": "From elsewhere", "signature": ""}])
    for model in ("a/m", "b/m"):
        await messages(daemon, model, history, thinking=thinking)
    assert issuer.received[1].body["messages"][1]["content"][:-1] == [signed]
    assert b"thinking" not in other.received[0].raw
    await daemon.restart()
    other.script += [error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")] * 3
    await daemon.combo("c", "b/m", "a/m")
    answered = await messages(daemon, "c", history, thinking=thinking)
    assert [b"signature" in each.raw for each in other.received[1:]] == [True, False]
    assert [each["provider"] for each in (await daemon.explain(answered))["attempts"]] == ["b", "b", "a"]
    assert (await daemon.breaker("b"))["failureCount"] == 0


async def test_gemini_gets_schemas_built_from_what_it_allows(daemon):
    provider = await add_vendor(daemon, "a", "gemini")
    node = {"type": ["object", "null"], "properties": {"next": {"$ref": "#/$defs/node"}}, "additionalProperties": False}
    fields = {
        "node": {"$ref": "#/$defs/node"},
        "type": {"type": "integer", "exclusiveMinimum": 0, "description": "A count"},
        "pair": {"type": "array", "prefixItems": [{"const": "a"}, {"enum": [1, 2]}], "uniqueItems": True},
        "bare": {"type": "array", "x-unheard-of": 1},
    }
    schema = {
        "$schema": "x",
        "$defs": {"node": node},
        "type": "object",
        "properties": fields,
        "required": ["type", "gone"],
    }
    assert (await messages(daemon, tools=[{"name": "f", "input_schema": schema}, {**TOOL, "name": "none"}])).is_success
    full, bare = provider.received[0].body["tools"][0]["functionDeclarations"]
    assert not any(word in json.dumps(full) for word in ("$", "additionalP", "prefixItems", "x-unheard"))
    built = full["parameters"]["properties"]
    assert built["node"]["nullable"] and built["node"]["properties"]["next"]["properties"]
    assert built["type"] == {"type": "integer", "description": 'A count {"exclusiveMinimum":0}'}
    assert (built["bare"]["items"], full["parameters"]["required"], bare) == (
        {"type": "string"},
        ["type"],
        {"name": "none"},
    )
    assert (provider.received[0].path, provider.received[0].headers["x-goog-api-key"]) == (
        "/v1/models/m:generateContent",
        "sk-secret-of-a",
    )


@pytest.mark.parametrize("stream", [False, True])
async def test_ids_and_names_are_made_legal_repeatably_and_names_restored(daemon, stream):
    name = "mcp__a.server__" + "x" * 60

    def call_it(body):
        return Says(calls=[("abcDEF123", body["tools"][0]["function"]["name"], {})])

    provider = await add_vendor(daemon, "a", "openai", *[vendor("openai", call_it)] * 2, preset="mistral")
    tools, choice = [{**TOOL, "name": name}, {**TOOL, "name": name + "y"}], {"type": "tool", "name": name}
    history = exchange("functions.Bash:0", name) * 2
    translated = await messages(daemon, history=history, tools=tools, tool_choice=choice, stream=stream)
    sent = provider.received[0].body
    ids = [message["tool_call_id"] for message in sent["messages"] if message["role"] == "tool"]
    assert len(set(ids)) == 2 and all(len(id) == 9 and id.isalnum() for id in ids)
    assert (
        sent["tool_choice"]["function"]["name"]
        == sent["tools"][0]["function"]["name"]
        != sent["tools"][1]["function"]["name"]
    )
    alike = await daemon.chat("a/m", tools=[{"type": "function", "function": {"name": name}}], stream=stream)
    assert f'"{name}"' in translated.text and f'"{name}"' in alike.text
    assert provider.received[1].body["tools"][0]["function"]["name"] == sent["tools"][0]["function"]["name"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "the tool web_search_20250305"),
        ({"tools": [{**TOOL, "name": f"t{number}"} for number in range(167)]}, "more than 128 tools"),
        ({"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}}, "an output schema"),
        (
            {"messages": [{"role": "user", "content": [{"type": "container_upload", "file_id": "f"}]}]},
            "container_upload",
        ),
    ],
)
async def test_what_a_target_cannot_express_is_rerouted_or_refused_by_name(daemon, fields, named):
    unfit = await add_vendor(daemon, "a", "openai", preset="deepseek")
    await add_vendor(daemon, "b", "anthropic")
    await daemon.combo("c", "a/m", "b/m")
    rerouted, refused = await messages(daemon, "c", **fields), await messages(daemon, **fields)
    skipped = (await daemon.explain(rerouted))["candidates"][0]
    assert (
        rerouted.headers["x-omniroute-provider"] == "b"
        and skipped["verdict"] == "skipped"
        and named in skipped["reason"]
    )
    assert (refused.status_code, refused.json()["error"]["type"]) == (
        400,
        "invalid_request_error",
    ) and named in refused.text
    assert (unfit.received, (await daemon.breaker("a"))["failureCount"]) == ([], 0)


async def test_a_tools_image_follows_the_last_result_and_claude_codes_extras_are_dropped_openly(daemon):
    provider = await add_vendor(daemon, "a", "openai")
    await daemon.api("PATCH", "/models", {"model": "a/m", "maxOutput": 8192})
    system = [{"type": "text", "text": each} for each in ("x-anthropic-billing-header: cch=1", "Be brief")]
    history = [*exchange(result=[{"type": "text", "text": "Shot"}, IMAGE]), {"role": "system", "content": "Reminder"}]
    extras = {"context_management": {"edits": [1]}, "thinking": {"type": "adaptive"}, "max_tokens": 64_000}
    answered = await messages(daemon, history=history, system=system, headers={"anthropic-beta": "x"}, **extras)
    sent = provider.received[0]
    assert [(each["role"], each["content"]) for each in sent.body["messages"]] == [
        ("system", "Be brief"),
        ("user", "Say hello"),
        ("assistant", None),
        ("tool", "Shot"),
        (
            "user",
            [
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
                {"type": "text", "text": "Reminder"},
            ],
        ),
    ]
    assert (sent.body["max_tokens"], sent.body["reasoning_effort"], "anthropic-beta" in sent.headers) == (
        8192,
        "high",
        False,
    )
    assert (await daemon.explain(answered))["attempts"][0]["dropped"] == [
        "context_management",
        "output tokens above 8192",
    ]


async def test_between_like_formats_unknown_fields_and_beta_headers_pass_together(daemon):
    provider = await add_vendor(daemon, "a", "anthropic", *[vendor("anthropic", Says("Hi"), strict=False)] * 2)
    history = [*MESSAGES, {"role": "system", "content": "Later"}]
    extras = {"novel": {"a": 1}, "thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}
    for model in ("a/m", "a/claude-sonnet-4-5"):
        await messages(daemon, model, history, {"anthropic-beta": "one,two"}, **extras)
    new, old = provider.received
    assert new.body == {"model": "m", "messages": history, "max_tokens": 4000, "stream": False, **extras}
    assert (new.path, new.headers["anthropic-beta"], new.headers["x-api-key"]) == (
        "/v1/messages",
        "one,two",
        "sk-secret-of-a",
    )
    assert (old.body["thinking"], old.body["messages"][1]["role"]) == (
        {"type": "enabled", "budget_tokens": 2048},
        "user",
    )


@pytest.mark.parametrize(
    ("objection", "expected"),
    [
        ("max_tokens: 4000 > 2048, the most allowed for m-20250514", {"max_tokens": 2048, "temperature": 0.5}),
        (
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'",
            {"max_completion_tokens": 4000, "temperature": 0.5},
        ),
        ("Unsupported value: 'temperature' does not support 0.5", {"max_tokens": 4000}),
    ],
)
async def test_a_providers_objection_is_met_if_it_says_how(daemon, objection, expected):
    provider = await add_vendor(daemon, "a", "openai", error(400, objection))
    assert (await messages(daemon, temperature=0.5)).is_success
    assert provider.received[1].body == {"model": "m", "stream": False, "messages": MESSAGES, **expected}


@pytest.mark.parametrize("stream", [False, True])
async def test_codex_tools_of_every_kind_work_on_a_chat_target(daemon, stream):
    calls = [
        ("c1", "apply_patch", {"input": "*** Begin"}),
        ("c2", "mcp__docs__find", {"q": 1}),
        ("c3", "tool_search", {"query": "x"}),
    ]
    provider = await add_vendor(daemon, "a", "openai", Says(calls=calls))
    function = {"type": "function", "name": "find", "parameters": {"type": "object"}}
    nested = [
        {"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "apply_patch"}]},
        {"type": "namespace", "name": "mcp__docs", "tools": [function]},
    ]
    tools = [{"type": "web_search"}, {"type": "tool_search", "execution": "client"}]
    history = [{"type": "additional_tools", "role": "developer", "tools": nested}, *MESSAGES]
    answered = await respond(daemon, input=history, tools=tools, stream=stream)
    output = (
        [each["item"] for each in events_of(answered) if each["type"] == "response.output_item.done"]
        if stream
        else answered.json()["output"]
    )
    assert [
        (item["type"], item.get("namespace"), item.get("name"), item.get("input") or item["arguments"])
        for item in output
    ] == [
        ("custom_tool_call", "functions", "apply_patch", "*** Begin"),
        ("function_call", "mcp__docs", "find", '{"q": 1}'),
        ("tool_search_call", None, None, {"query": "x"}),
    ]
    assert answered.headers["x-omniroute-dropped"] == "the tool web_search"
    results = [{"type": f"{item['type']}_output", "call_id": item["call_id"], "output": "ok"} for item in output[:2]]
    results.append({"type": "tool_search_output", "call_id": "c3", "tools": [{**function, "name": "found"}]})
    await respond(daemon, input=[*history, *output, *results], tools=tools)
    sent = provider.received[1].body
    assert [call["function"]["name"] for call in sent["messages"][1]["tool_calls"]] == [name for _, name, _ in calls]
    assert sent["tools"][-1]["function"]["name"] == "found"
    assert (await respond(daemon, tools=tools[:1])).status_code == 400


async def test_a_previous_response_is_its_owners_alone_and_events_come_in_order(daemon):
    provider = await add_vendor(daemon, "a", "openai", Reply([text("a"), text("b"), text("c"), ending()]))
    events = events_of(await respond(daemon, stream=True))
    assert [each["type"].removeprefix("response.") for each in events] == [
        *("created", "in_progress", "output_item.added", "content_part.added", *["output_text.delta"] * 3),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]
    first = events[0]["response"]["id"]
    await respond(
        daemon, previous_response_id=first, input=[{"type": "item_reference", "id": events[2]["item"]["id"]}, *MESSAGES]
    )
    assert [each["content"] for each in provider.received[1].body["messages"]] == ["Hi", "abc\n\nabc", "Say hello"]
    unstored = (await respond(daemon, store=False)).json()["id"]
    for previous, client in [(first, daemon.client(await daemon.key("*"))), (unstored, None)]:
        refused = await respond(daemon, client=client, previous_response_id=previous)
        assert (refused.status_code, refused.json()["error"]["code"]) == (400, "previous_response_not_found")


async def test_bent_tool_call_chunks_are_mended_for_a_chat_caller_too(daemon):
    def piece(id, **more):
        return {"id": id, "function": {"name": "f", "arguments": {"id": id}}, **more}

    bent = [
        chunk({"tool_calls": [piece("x", index=1), piece("y", index=1)]}),
        chunk({"tool_calls": [piece("z")]}, "stop"),
    ]
    await add_vendor(daemon, "a", "openai", Reply(bent))
    async with daemon.openai().chat.completions.stream(model="a/m", messages=MESSAGES) as stream:
        [choice] = (await stream.get_final_completion()).choices
    assert (choice.message.role, choice.finish_reason) == ("assistant", "tool_calls")
    assert [(call.id, json.loads(call.function.arguments)["id"]) for call in choice.message.tool_calls] == [
        (id, id) for id in "xyz"
    ]


async def test_geminis_blocks_are_refusals_and_its_malformed_calls_are_failures(daemon):
    blocked = json_reply({"promptFeedback": {"blockReason": "SAFETY"}})
    malformed = Reply([event({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})])
    bare_error = Reply(
        [event({"candidates": []}), json.dumps({"error": {"code": 503, "message": "Overloaded"}}, indent=2).encode()]
    )
    await add_vendor(daemon, "a", "gemini", blocked, malformed, bare_error)
    refusal, *failures = [await messages(daemon, stream=stream) for stream in (False, True, True)]
    assert (refusal.json()["stop_reason"], refusal.json()["usage"]["estimated"]) == ("refusal", True)
    assert [each.status_code for each in failures] == [502, 502]
    assert "MALFORMED_FUNCTION_CALL" in failures[0].text and "Overloaded" in failures[1].text


async def test_a_target_that_cannot_serve_is_skipped_without_a_call(daemon):
    small, _ = await daemon.pair()
    await daemon.api("PATCH", "/models", {"model": "a/m", "context": 16_000, "vision": False, "tools": False})
    await daemon.api("PATCH", "/models", {"model": "b/m", "context": 200_000, "vision": True})
    for fields, words in [
        ({"history": [{"role": "user", "content": "word " * 100_000}]}, "context window"),
        ({"history": exchange(result=[IMAGE])}, "no images"),
        ({"tools": [TOOL]}, "cannot call tools"),
    ]:
        explained = await daemon.explain(await messages(daemon, "c", **fields))
        assert explained["status"] == "answered" and words in explained["summary"] and explained["replay"]["matches"]
    long = [{"role": "user", "content": "word " * 300_000}]
    assert (await messages(daemon, "c", long)).json()["error"]["message"].startswith("prompt is too long")
    assert (await daemon.chat(messages=long)).json()["error"]["code"] == "context_length_exceeded"
    assert small.received == []
    assert (await daemon.chat(messages=[{"role": "user", "content": "слово " * 8000}])).headers[
        "x-omniroute-provider"
    ] == "a"
    listed = await anext(aiter(daemon.anthropic().models.list(limit=1)))
    assert (listed.id, listed.max_input_tokens, listed.input_modalities) == ("c", 200_000, ["text", "image"])


async def test_cache_writes_have_their_own_prices_and_markers_and_keys_are_kept(daemon):
    usage = {
        "input_tokens": 10,
        "output_tokens": 0,
        "cache_creation_input_tokens": 300,
        "cache_creation": {"ephemeral_1h_input_tokens": 100},
    }
    provider = await add_vendor(
        daemon, "a", "anthropic", json_reply({"content": [], "usage": usage}), preset="anthropic"
    )
    answered = await respond(daemon, "a/claude-haiku-4-5", prompt_cache_key="thread")
    assert answered.json()["usage"]["input_tokens_details"]["cache_write_tokens"] == 300
    assert (await daemon.explain(answered))["decision"]["costActual"] == (10 * 1 + 200 * 1.25 + 100 * 2) / 1e6
    assert provider.received[0].body["messages"][0]["content"][0]["cache_control"] == {"type": "ephemeral"}
    chat = await add_vendor(daemon, "b", "openai")
    await respond(daemon, "b/m", prompt_cache_key="thread")
    assert chat.received[0].body["prompt_cache_key"] == "thread"


async def test_tokens_are_counted_by_the_target_or_estimated_and_said_to_be(daemon):
    provider = await add_vendor(daemon, "a", "anthropic", json_reply({"input_tokens": 77}))
    await add_vendor(daemon, "b", "openai")
    exact, guess = [
        await daemon.anthropic().messages.count_tokens(model=model, messages=MESSAGES) for model in ("a/m", "b/m")
    ]
    assert (exact.input_tokens, guess.estimated, provider.received[0].path) == (77, True, "/v1/messages/count_tokens")
    assert 2 < guess.input_tokens < 20


async def test_embeddings_pass_through_or_are_translated_and_are_priced(daemon):
    body = {
        "object": "list",
        "model": "m",
        "data": [{"object": "embedding", "index": 0, "embedding": [1.0]}],
        "usage": {"prompt_tokens": 1000},
    }
    await add_vendor(daemon, "a", "anthropic")
    azure = await add_vendor(daemon, "b", "openai", json_reply(body), preset="azure")
    await daemon.combo("c", "a/m", "b/m")
    assert (await daemon.openai().embeddings.create(model="c", input="Hi")).data[0].embedding == [1.0]
    assert (azure.received[0].headers["api-key"], (await daemon.tool("cost_report"))["totalCost"]) == (
        "sk-secret-of-b",
        0.001,
    )
    await add_vendor(daemon, "g", "gemini", json_reply({"embeddings": [{"values": [0.5, 2]}]}))
    packed = await daemon.openai().embeddings.create(model="g/m", input=["Hi"], encoding_format="base64")
    assert unpack("<2f", b64decode(packed.data[0].embedding)) == (0.5, 2)


@pytest.mark.parametrize(
    ("given", "kind", "root"),
    [
        ("https://x.openai.azure.com/", "openai", "https://x.openai.azure.com/openai/v1"),
        (
            "https://x.example/openai/deployments/d/chat/completions?api-version=1",
            "openai",
            "https://x.example/openai/deployments/d?api-version=1",
        ),
        ("https://api.anthropic.com/v1/messages", "anthropic", "https://api.anthropic.com"),
        ("https://api.deepseek.com/anthropic", "anthropic", "https://api.deepseek.com/anthropic"),
        ("https://generativelanguage.googleapis.com", "gemini", "https://generativelanguage.googleapis.com/v1beta"),
    ],
)
async def test_a_base_url_is_taken_as_its_vendor_writes_it(daemon, given, kind, root):
    added = (await daemon.api("POST", "/providers", {"name": "p", "baseUrl": given}))["connection"]
    assert (added["kind"], added["baseUrl"]) == (kind, root)


async def test_a_broken_pair_is_mended_for_a_like_target_that_refuses_it(daemon):
    provider = await add_vendor(daemon, "a", "openai", error(400, "Every call needs a response"))
    call = {"id": "t", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    response = await daemon.chat("a/m", messages=[*MESSAGES, {"role": "assistant", "tool_calls": [call]}, *MESSAGES])
    assert response.is_success and provider.received[1].body["messages"][2]["tool_call_id"] == "t"


async def test_the_window_bounds_the_output_and_tools_count_wherever_they_are_declared(daemon):
    first, second = await daemon.pair()
    await daemon.api("PATCH", "/models", {"model": "a/m", "context": 16000, "tools": False})
    await messages(daemon, max_tokens=32000)
    assert 15900 < first.received[0].body["max_tokens"] < 16000
    tools = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "f"}]}
    await respond(daemon, "c", input=[tools, *MESSAGES])
    assert (len(first.received), len(second.received)) == (1, 1)
