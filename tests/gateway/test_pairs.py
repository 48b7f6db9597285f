"""Each official client against each kind of provider, through a conversation with tools."""

import json

import anthropic
import openai
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.codecs import KINDS
from tests.support.daemon import events_of
from tests.support.provider import DROP, Reply
from tests.support.vendors import CACHED, FRESH, OUTPUT, RENDER, Says, add_vendor

PNG, PDF = "iVBORw0KGgo=", "JVBERi0xLjQK"
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
CALLS = [("call_a", "weather", {"city": "北京"}), ("call_b", "weather", {"city": "Oslo"})]


class Chat:
    """Each of these keeps a history as a plain client would, and reads a reply as text, calls, stop and usage."""

    path, reply_type, event_type, error = "chat/completions", ChatCompletion, ChatCompletionChunk, openai.APIError
    stops = ("stop", "tool_calls", "length", "content_filter")

    def __init__(self, daemon):
        self.client = daemon.openai()
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
        file = {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"}}
        self.history = [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": [{"type": "text", "text": "Weather?"}, image, file]},
        ]
        tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA, "strict": True}}]
        self.body = {"model": "c", "messages": self.history, "tools": tools, "reasoning_effort": "low"}
        self.structured = {"response_format": {"type": "json_schema", "json_schema": {"name": "o", "schema": SCHEMA}}}

    async def ask(self, stream, **fields):
        if stream:
            async with self.client.chat.completions.stream(
                **self.body, **fields, stream_options={"include_usage": True}
            ) as events:
                async for _ in events:
                    pass
                reply = events.current_completion_snapshot
        else:
            reply = await self.client.chat.completions.create(**self.body, **fields)
        [choice], usage = reply.choices, reply.usage
        calls = [
            (call.id, call.function.name, json.loads(call.function.arguments))
            for call in choice.message.tool_calls or ()
        ]
        sent = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
            for id, name, given in calls
        ]
        self.history.append({"role": "assistant", "content": choice.message.content, "tool_calls": sent})
        self.history += [{"role": "tool", "tool_call_id": id, "content": f"Sunny {id}"} for id, _, _ in calls]
        cached = usage.prompt_tokens_details.cached_tokens
        return (
            choice.message.content,
            calls,
            choice.finish_reason,
            (usage.prompt_tokens - cached, cached, usage.completion_tokens),
        )


class Responses:
    path, reply_type, event_type, error = "responses", Response, ResponseStreamEvent, RuntimeError
    stops = ("completed", "completed", "max_output_tokens", "content_filter")

    def __init__(self, daemon):
        self.client = daemon.openai()
        image = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}", "detail": "auto"}
        file = {"type": "input_file", "filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"}
        history = [{"role": "user", "content": [{"type": "input_text", "text": "Weather?"}, image, file]}]
        tools = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": True}]
        self.body = {
            "model": "c",
            "instructions": "Be brief",
            "input": history,
            "tools": tools,
            "reasoning": {"effort": "low"},
        }
        self.structured = {"text": {"format": {"type": "json_schema", "name": "o", "schema": SCHEMA}}}

    async def ask(self, stream, **fields):
        if stream:
            async with self.client.responses.stream(**self.body, **fields) as events:
                last = [event async for event in events][-1]
                reply = last.response if last.type == "response.incomplete" else await events.get_final_response()
        else:
            reply = await self.client.responses.create(**self.body, **fields)
        calls = [
            (item.call_id, item.name, json.loads(item.arguments))
            for item in reply.output
            if item.type == "function_call"
        ]
        results = [{"type": "function_call_output", "call_id": id, "output": f"Sunny {id}"} for id, _, _ in calls]
        self.body |= {"previous_response_id": reply.id, "input": results or "Go on"}
        usage, stop = reply.usage, reply.incomplete_details.reason if reply.incomplete_details else reply.status
        cached = usage.input_tokens_details.cached_tokens
        return reply.output_text, calls, stop, (usage.input_tokens - cached, cached, usage.output_tokens)


class Messages:
    path, reply_type, event_type, error = "messages", Message, RawMessageStreamEvent, anthropic.APIError
    stops = ("end_turn", "tool_use", "max_tokens", "refusal")

    def __init__(self, daemon):
        self.client = daemon.anthropic()
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
        file = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF}}
        self.history = [{"role": "user", "content": [{"type": "text", "text": "Weather?"}, image, file]}]
        system = [{"type": "text", "text": "Be brief", "cache_control": {"type": "ephemeral"}}]
        self.body = {"model": "c", "system": system, "messages": self.history, "max_tokens": 4000}
        self.body |= {
            "tools": [{"name": "weather", "input_schema": SCHEMA}],
            "thinking": {"type": "enabled", "budget_tokens": 2000},
        }
        self.structured = {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}

    async def ask(self, stream, **fields):
        if stream:
            async with self.client.messages.stream(**self.body, **fields) as events:
                reply = await events.get_final_message()
        else:
            reply = await self.client.messages.create(**self.body, **fields)
        calls = [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": id, "content": f"Sunny {id}"} for id, _, _ in calls]
        blocks = [block.model_dump(exclude_none=True) for block in reply.content]
        self.history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results or "Go on"}]
        text, usage = "".join(block.text for block in reply.content if block.type == "text"), reply.usage
        return text, calls, reply.stop_reason, (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens)


CLIENTS = pytest.mark.parametrize("Client", [Chat, Responses, Messages])
MODES = pytest.mark.parametrize("stream", [False, True])
PROVIDERS = pytest.mark.parametrize("kind", KINDS)


@CLIENTS
@PROVIDERS
@MODES
async def test_a_conversation_with_tools_files_and_reasoning(daemon, Client, kind, stream):
    first = Says("Let me look.", CALLS, thought="Two cities")
    provider = await add_vendor(daemon, "a", kind, first, Says('{"city":"Oslo"}'))
    await daemon.api("PATCH", "/models", {"model": "a/m", "cachedPrice": 0.1})
    await daemon.combo("c", "a/m")
    client, usage = Client(daemon), (FRESH, CACHED, OUTPUT)
    assert await client.ask(stream) == ("Let me look.", CALLS, Client.stops[1], usage)
    assert await client.ask(stream, **client.structured) == ('{"city":"Oslo"}', [], Client.stops[0], usage)
    sent = json.dumps(provider.received[1].body, ensure_ascii=False)
    reasoning = "Two cities" if kind == "openai" else first.signature
    places = [
        sent.index(each) for each in ("Weather?", PNG, PDF, "Let me look.", "Oslo", "Sunny call_a", "Sunny call_b")
    ]
    assert places == sorted(places) and "Be brief" in sent and sent.count(reasoning) == 1
    assert sent.count('"required": ["city"]') == 2, "the tool's schema and the output's"
    assert (await daemon.tool("cost_report"))["totalCost"] == 0.00058


@CLIENTS
@PROVIDERS
async def test_stop_reasons_modes_and_every_events_type(daemon, Client, kind):
    provider = await add_vendor(daemon, "a", kind)
    await daemon.combo("c", "a/m")
    for stop, expected in zip(("length", "filter"), Client.stops[2:], strict=True):
        provider.script += [Reply(RENDER[kind](Says("Par", stop=stop), stream=False))]
        streamed = await daemon.http.post(f"/v1/{Client.path}", json={**Client(daemon).body, "stream": True})
        assert expected in streamed.text
    for provider_streams in (False, True):
        provider.script += [Reply(RENDER[kind](Says("Hi", CALLS, "Hmm"), provider_streams))] * 2
        Client.reply_type.model_validate(
            (await daemon.http.post(f"/v1/{Client.path}", json=Client(daemon).body)).json()
        )
        for event in events_of(
            await daemon.http.post(f"/v1/{Client.path}", json={**Client(daemon).body, "stream": True})
        ):
            if event != "[DONE]" and event.get("type") != "ping":
                TypeAdapter(Client.event_type).validate_python(event)


@CLIENTS
@PROVIDERS
async def test_a_conversation_moves_to_another_vendor_and_a_cut_stream_is_an_error(daemon, Client, kind):
    other = KINDS[KINDS.index(kind) - 1]
    says = Says("Let me look.", [("functions.weather:0", "weather", {})], thought="Private")
    opened_then_failed = Reply([*RENDER[kind](says, True)[: kind != "gemini"], DROP])
    await add_vendor(
        daemon,
        "a",
        kind,
        says,
        opened_then_failed,
        Reply([*RENDER[kind](Says("One two"), True)[: -3 if kind != "gemini" else -1], DROP]),
    )
    second = await add_vendor(daemon, "b", other)
    await daemon.combo("c", "a/m", "b/m")
    client = Client(daemon)
    await client.ask(True)
    assert (await client.ask(True))[0] == "Hello"
    assert says.signature not in second.received[0].raw.decode() and b"Sunny" in second.received[0].raw
    with pytest.raises(Client.error):
        await Client(daemon).ask(True)
    assert len(second.received) == 1
