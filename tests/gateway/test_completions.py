import ssl

import openai
import pytest
import trio
import trustme

from omniroute.web import connection, v1
from tests.support.daemon import MESSAGES, background, events_of, text_of, until
from tests.support.provider import DROP, HANG, Provider, Reply, chunk, ending, opening, streamed, text, whole


async def test_the_official_client_gets_answers_streamed_and_not(daemon):
    provider, _ = await daemon.pair()
    client = daemon.openai()
    answer = await client.chat.completions.create(model="c", messages=MESSAGES, extra_body={"num_ctx": 7})
    async with client.chat.completions.stream(model="a/m", messages=MESSAGES) as stream:
        final = await stream.get_final_completion()
    assert answer.choices[0].message.content == final.choices[0].message.content == "Hello"
    first = provider.received[0]
    assert (first.path, first.body["model"], first.body["num_ctx"]) == ("/v1/chat/completions", "m", 7)
    assert first.headers["authorization"] == "Bearer sk-secret-of-a"
    assert provider.connections == 1
    assert (await daemon.api("GET", f"/requests/{answer._request_id}"))["decision"]["costActual"] == 0.002


async def test_models_lists_combos_and_what_providers_offer(daemon):
    await daemon.pair()
    await daemon.dead_provider("down")
    await daemon.combo("off", "a/m")
    await daemon.tool("switch_combo", comboId="off", active=False)
    client = daemon.openai()
    names = [model.id async for model in client.models.list()]
    assert names[:7] == ["c", "a/m", "a/org/other", "b/m", "b/org/other", "auto", "auto/coding"]
    assert (await client.models.retrieve("a/org/other")).owned_by == "a"


@pytest.mark.parametrize("provider_streams", [False, True])
@pytest.mark.parametrize(
    ("fields", "accept", "content_type"),
    [
        ({}, "*/*", "application/json"),
        ({}, "application/json, text/event-stream", "application/json"),
        ({"stream": True}, "application/json", "text/event-stream"),
    ],
)
async def test_only_the_body_decides_the_mode(daemon, provider_streams, fields, accept, content_type):
    await daemon.pair(streamed("Hel", "lo") if provider_streams else whole())
    response = await daemon.chat(headers={"accept": accept}, **fields)
    assert (response.headers["content-type"], text_of(response)) == (content_type, "Hello")
    assert (await daemon.explain(response))["attempts"][0]["tokens"]["completion"] == 500


async def test_usage_is_always_asked_for_but_shown_only_on_request(daemon):
    provider, _ = await daemon.pair()
    plain = await daemon.chat(stream=True)
    with_usage = await daemon.chat(stream=True, stream_options={"include_usage": True})
    assert provider.received[0].body["stream_options"] == {"include_usage": True}
    assert all(each["choices"] for each in events_of(plain)[:-1])
    assert events_of(with_usage)[-2]["usage"]["total_tokens"] == 1500


async def test_a_preset_that_refuses_stream_options_gets_none(daemon):
    provider = await daemon.provider("mistral")
    await daemon.chat("mistral/m", stream=True, stream_options={"include_usage": True})
    assert "stream_options" not in provider.received[0].body


async def test_output_is_passed_on_as_it_comes_and_the_end_only_once_it_is_counted(daemon):
    go_on = trio.Event()
    await daemon.pair(Reply([opening(), text("first"), go_on, ending()]))
    async with daemon.open_chat() as response:
        async for line in response.aiter_lines():
            if "first" in line:
                assert (await daemon.explain(response))["status"] == "running"
                go_on.set()
            if '"stop"' in line:
                assert (await daemon.tool("cost_report"))["totalCost"] == 0.002
                return
    pytest.fail("the stream never ended")


@pytest.mark.parametrize("end", [[], [DROP], [chunk(error={"message": "overloaded"})]])
async def test_a_dead_stream_ends_in_an_error_and_nothing_is_spliced_on(daemon, end):
    _, second = await daemon.pair(Reply([opening(), text("one "), text("two"), *end]))
    words = []
    with pytest.raises(openai.APIError, match=r"broke off|overloaded"):
        async for each in await daemon.openai().chat.completions.create(model="c", messages=MESSAGES, stream=True):
            words.append(each.choices[0].delta.content)
            assert each.choices[0].finish_reason is None
    [attempt] = (await daemon.explain())["attempts"]
    assert ("".join(words), second.received) == ("one two", [])
    assert (attempt["estimated"], attempt["tokens"]["completion"]) == (True, 2)
    assert (await daemon.breaker("a"))["failureCount"] == 1


async def test_a_finished_stream_counts_even_if_the_provider_never_hangs_up(daemon):
    await daemon.pair(Reply([text("Hi"), ending(), HANG]), Reply([text("Hi"), chunk({}, "stop"), DROP]))
    for _ in range(2):
        assert events_of(await daemon.chat(stream=True))[-1] == "[DONE]"


async def test_silence_is_filled_with_pings_and_fallback_goes_on_behind_them(daemon, monkeypatch):
    monkeypatch.setattr(v1, "PING_EVERY_S", 0.05)
    silent = Reply([opening(), HANG])
    await daemon.pair(silent, silent, silent, firstOutputTimeout=0.3)
    response = await daemon.chat(stream=True)
    assert response.text.startswith(": ping\n\n: ping") and text_of(response) == "Hello"
    assert (await daemon.explain(response))["attempts"][0]["outcome"] == "first_output_timeout"
    assert ": ping" not in (await daemon.chat(stream=True, headers={"x-omniroute-pings": "off"})).text
    await daemon.api("PATCH", "/settings", {"streamPings": False})
    assert ": ping" not in (await daemon.chat(stream=True)).text


async def test_a_failure_after_a_ping_is_an_error_event(daemon, monkeypatch):
    monkeypatch.setattr(v1, "PING_EVERY_S", 0.05)
    await daemon.provider("a", Reply([HANG]), firstOutputTimeout=0.3)
    [event] = events_of(await daemon.chat("a/m", stream=True))
    assert event["error"]["code"] == "provider_timeout"


async def test_a_models_own_idle_deadline_ends_a_stalled_stream(daemon):
    provider, _ = await daemon.pair(Reply([text("a"), HANG]), idleTimeout=3000)
    await daemon.api("PATCH", "/models", {"model": "a/m", "idleTimeout": 0.1})
    assert "fell silent" in events_of(await daemon.chat(stream=True))[-1]["error"]["message"]
    await until(lambda: provider.hang_ups == 1)


@pytest.mark.parametrize("stream", [True, False])
async def test_a_caller_who_leaves_frees_the_provider_and_is_billed(daemon, stream):
    first, second = await daemon.pair(*[Reply([text("12345678"), HANG] if stream else [HANG])] * 10)
    for count in range(1, 11):
        if stream:
            async with daemon.open_chat() as response:
                await anext(response.aiter_bytes())
        else:
            async with background(daemon.chat) as nursery:
                await until(lambda count=count: len(first.received) == count)
                nursery.cancel_scope.cancel()
        await until(lambda count=count: first.hang_ups == count)
    report = await daemon.tool("cost_report")
    assert (report["requestCount"], report["estimatedRequests"]) == (10, 10)
    assert report["tokenCount"]["completion"] == (20 if stream else 0) and report["totalCost"] > 0
    assert (second.received, (await daemon.breaker("a"))["failureCount"]) == ([], 0)
    assert (await daemon.api("GET", "/status"))["inFlight"] == 0


async def test_a_caller_who_stops_reading_is_cut_off(daemon, monkeypatch):
    monkeypatch.setattr(connection, "STALLED_SEND_S", 0.2)
    await daemon.pair(Reply([text("x" * 1_000_000)] * 60 + [ending()]))
    async with daemon.open_chat():

        async def ended():
            return (await daemon.explain())["attempts"]

        assert (await until(ended))[0]["outcome"] == "caller_left"


async def test_a_stop_lets_streams_finish_and_turns_new_work_away(daemon):
    go_on = trio.Event()
    await daemon.pair(Reply([text("Hel"), go_on, text("lo"), ending()]))
    async with daemon.open_chat() as response:
        await daemon.api("POST", "/shutdown")
        refused = await daemon.chat()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
        assert (await daemon.client().get("/healthz")).status_code == 503
        go_on.set()
        await response.aread()
    assert (text_of(response), events_of(response)[-1]) == ("Hello", "[DONE]")
    await daemon.restart()
    assert (await daemon.tool("cost_report", period="day"))["totalCost"] == 0.002


async def test_a_stream_that_outlasts_the_grace_period_ends_in_an_error(daemon):
    await daemon.pair(Reply([text("Hel"), HANG]))
    await daemon.restart(grace_s=0.05)
    async with daemon.open_chat() as response:
        await daemon.restart()
        await response.aread()
    assert events_of(response)[-1]["error"]["code"] == "stopping"
    assert (await daemon.explain(response))["attempts"][0]["outcome"] == "daemon_stopped"


async def test_many_streams_at_once_do_not_wait_for_each_other(daemon):
    go_on = trio.Event()
    provider, _ = await daemon.pair(*[Reply([text("a"), go_on, ending()])] * 120)
    async with trio.open_nursery() as nursery:
        for _ in range(120):
            nursery.start_soon(lambda: daemon.chat(stream=True))
        await until(lambda: len(provider.received) == 120)
        go_on.set()
    assert (await daemon.tool("cost_report"))["totalCost"] == 0.24


async def test_a_connection_that_the_provider_closed_while_idle_is_not_used(daemon):
    [body] = whole().parts
    provider, _ = await daemon.pair(Reply([body, DROP], headers={"content-length": str(len(body))}))
    for _ in range(2):
        assert (await daemon.chat()).headers["x-omniroute-provider"] == "a"
    assert provider.connections == 2


@pytest.mark.parametrize("trusted", [True, False])
async def test_tls_is_verified(daemon, nursery, tmp_path, trusted):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    await daemon.restart(environ={"SSL_CERT_FILE": str(tmp_path / "ca.pem")})
    provider = await nursery.start(Provider().serve, context)
    await daemon.api("POST", "/providers", {"name": "tls", "baseUrl": provider.url})
    for _ in range(2):
        response = await daemon.chat("tls/m")
        assert text_of(response) == "Hello" if trusted else "CERTIFICATE_VERIFY_FAILED" in response.text
    assert provider.connections == (1 if trusted else 2)
