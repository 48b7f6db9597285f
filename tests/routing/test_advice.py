import pytest


async def test_the_odds_of_auto_follow_its_exploration_rate(daemon):
    await daemon.three("auto", auto={"explorationRate": 0.4})
    path = (await daemon.tool("simulate_route", model="c", promptTokenEstimate=9))["simulatedPath"]
    assert [each["probability"] for each in path] == pytest.approx([0.6, 0.2, 0.2], abs=0.04)


async def test_a_simulation_pushes_out_nothing_that_was_measured(daemon, monkeypatch):
    monkeypatch.setattr("omniroute.routing.gauges.MAX_METERS", 2)
    await daemon.three("priority")
    assert await daemon.who() == "a"
    await daemon.tool("simulate_route", model="c", promptTokenEstimate=9)
    assert (await daemon.tool("get_provider_metrics", provider="a"))["latencySamples"] == 1
