import stat
from datetime import UTC, datetime

import genai_prices
import pytest

from omniroute.base.folder import StartupError
from omniroute.providers.presets import PRESETS
from tests.support.provider import Provider, whole


async def test_a_key_in_the_environment_works_and_is_not_stored(daemon, nursery):
    provider = await nursery.start(Provider().serve)
    await daemon.restart(environ={"OPENAI_API_KEY": "sk-from-environment", "OPENAI_BASE_URL": provider.url})
    response = await daemon.chat("gpt-4o-mini")
    assert provider.received[0].headers["authorization"] == "Bearer sk-from-environment"
    assert b"sk-from-environment" not in daemon.stored_bytes()
    await daemon.restart()
    assert (await daemon.chat("openai/gpt-4o-mini")).status_code == 404
    assert (await daemon.explain(response))["replay"]["matches"]


async def test_a_key_that_is_meant_for_us_is_not_taken_for_a_providers(daemon):
    environ = {"GROQ_API_KEY": daemon.token, "OPENAI_API_KEY": "anything", "OPENAI_BASE_URL": f"{daemon.url}/v1"}
    await daemon.restart(environ=environ)
    assert (await daemon.api("GET", "/providers"))["connections"] == []


async def test_stored_keys_survive_a_restart_and_need_their_key_file(daemon):
    provider = await daemon.provider("a")
    await daemon.restart()
    await daemon.chat("a/m")
    assert provider.received[0].headers["authorization"] == "Bearer sk-secret-of-a"
    for file in (daemon.folder.root, *daemon.folder.root.iterdir()):
        assert stat.S_IMODE(file.stat().st_mode) == (0o700 if file.is_dir() else 0o600), file
    await daemon.stop()
    daemon.folder.secret_key.unlink()
    with pytest.raises(StartupError, match=r"omniroute\.key"):
        await daemon.start()
    assert not daemon.folder.secret_key.exists()


@pytest.mark.parametrize(
    ("name", "model", "prompt"),
    [("openai", "gpt-4o-mini", 1000), ("xai", "grok-4.5", 400_000), ("deepseek", "deepseek-chat", 1000)],
)
async def test_bundled_prices_agree_with_their_library(daemon, name, model, prompt):
    usage = {"prompt_tokens": prompt, "completion_tokens": 500, "prompt_tokens_details": {"cached_tokens": 900}}
    await daemon.provider(name, whole(usage=usage), prices=None)
    found = await daemon.explain(await daemon.chat(f"{name}/{model}"))
    expected = genai_prices.calc_price(
        genai_prices.Usage(input_tokens=prompt, cache_read_tokens=900, output_tokens=500),
        model,
        provider_id=PRESETS[name].price_list,
        genai_request_timestamp=datetime.fromisoformat(found["at"]).astimezone(UTC),
    )
    assert found["decision"]["costActual"] == pytest.approx(float(expected.total_price), abs=1e-9)


def test_every_presets_price_list_exists():
    from genai_prices.data import providers

    assert {preset.price_list for preset in PRESETS.values()} - {None} <= {provider.id for provider in providers}


async def test_the_owners_price_wins_and_an_unknown_one_is_null(daemon):
    await daemon.provider("openai", prices=None)
    await daemon.provider("ollama", prices=None)
    unknown = await daemon.chat("openai/m")
    assert (await daemon.explain(unknown))["decision"]["costActual"] is None
    assert (await daemon.tool("cost_report"))["totalCost"] is None
    await daemon.api("PATCH", "/models", {"model": "openai/gpt-4o", "inputPrice": 0.1})
    await daemon.api("PATCH", "/models", {"model": "openai/gpt-4o", "outputPrice": 0.2})
    await daemon.chat("openai/gpt-4o")
    await daemon.chat("ollama/m")
    report = await daemon.tool("cost_report")
    assert (report["totalCost"], report["unpricedRequests"], report["requestCount"]) == (0.0002, 1, 3)
    assert {row["model"]: row["cost"] for row in report["byModel"]} == {
        "openai/gpt-4o": 0.0002,
        "openai/m": None,
        "ollama/m": 0,
    }


async def test_reports_cover_exactly_their_window_and_a_rebuild_changes_nothing(daemon):
    await daemon.pair()
    for days_until_next in (20, 5, 1.0001, 0.9999):
        await daemon.chat()
        daemon.clock.advance(days_until_next * 86400 - 1)
    await daemon.restart()

    async def counts():
        return [
            (await daemon.tool("cost_report", period=each))["requestCount"]
            for each in ("session", "day", "week", "month")
        ]

    assert await counts() == [0, 1, 3, 4]
    assert {table["rowsCorrected"] for table in (await daemon.api("POST", "/log/rebuild"))["tables"]} == {0}
    daemon.clock.advance(20)
    assert await counts() == [0, 0, 2, 4]
