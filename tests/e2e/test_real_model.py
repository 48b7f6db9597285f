import os
from contextlib import suppress
from functools import partial

import httpx2
import openai
import trio

from tests.e2e.outside import MODEL_FOLDER, MODEL_VENV
from tests.support.daemon import closed_port

PORT = 8000
QUESTION = [{"role": "user", "content": "What is the capital of France? Answer in one word."}]


async def start_model(nursery):
    command = [MODEL_VENV / "bin/transformers", "serve", MODEL_FOLDER.name, "--host", "127.0.0.1", "--port", str(PORT)]
    environ = os.environ | {"HF_HUB_OFFLINE": "1"}
    await nursery.start(partial(trio.run_process, command, env=environ, cwd=MODEL_FOLDER.parent))
    async with httpx2.AsyncClient(trust_env=False) as http:
        while True:
            with suppress(httpx2.TransportError):
                return await http.get(f"http://127.0.0.1:{PORT}/health")
            await trio.sleep(0.5)


async def test_an_ide_gets_a_real_answer_past_a_dead_provider_and_learns_why(shell, nursery):
    await start_model(nursery)
    await shell.run("providers", "add", "down", "--base-url", f"http://127.0.0.1:{closed_port()}/v1")
    await shell.run("providers", "add", "local", "--base-url", f"http://127.0.0.1:{PORT}/v1")
    await shell.run("models", "set", f"local/{MODEL_FOLDER.name}", "--input-price", "1", "--output-price", "2")

    async with shell.mcp(OMNIROUTE_MCP_UPSTREAM_TIMEOUT_MS="200000") as client:

        async def call(name, /, **arguments):
            result = await client.call_tool(f"omniroute_{name}", arguments)
            assert not result.is_error, result.content
            return result.structured_content

        models = [{"provider": "down", "model": "m"}, {"provider": "local", "model": MODEL_FOLDER.name}]
        await call("create_combo", name="main", models=models)
        routed = await call("route_request", model="main", messages=QUESTION)
        assert "Paris" in routed["response"]["content"]
        explained = await call("explain_route", requestId=routed["requestId"])

    assert [attempt["outcome"] for attempt in explained["attempts"]] == ["unreachable", "answered"]
    tokens = routed["response"]["tokens"]
    assert explained["decision"]["costActual"] == (tokens["prompt"] + 2 * tokens["completion"]) / 1e6
    assert explained["replay"]["matches"] and not explained["decision"]["costEstimated"]

    gateway = openai.AsyncOpenAI(base_url=f"{shell.daemon['url']}/v1", api_key=(await shell.run("token")).strip())
    async with gateway:
        stream = await gateway.chat.completions.create(model="main", messages=QUESTION, stream=True, max_tokens=30)
        assert "Paris" in "".join([choice.delta.content or "" async for chunk in stream for choice in chunk.choices])
