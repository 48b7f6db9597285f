"""What the seeds have found, each told as a short story so that it does not rest on a seed."""

import pytest
import trio
from attrs import evolve

from eventlog import StorageError
from omniroute.access.callers import OWNER
from omniroute.base.clock import DAY_MS
from omniroute.base.errors import Refusal
from omniroute.gateway.call import Call
from omniroute.tools.toolbox import Client
from omniroute.wire.inbound import Inbound
from omniroute.wire.reply import Usage
from tests.simulation.clients import Job
from tests.simulation.promises import check_at_rest
from tests.simulation.world import simulate


def story(tell):
    def test():
        async def with_sound_providers(world):
            world.provider_fault_rate = 0
            await tell(world)

        simulate(0, with_sound_providers)

    return test


async def ask(world, model, caller=OWNER):
    request_id = world.parts.gateway.new_request_id()
    world.jobs.append(job := Job(len(world.jobs), "complete", caller, request_id=request_id))
    request = Inbound.chat(model=model, messages=[{"role": "user", "content": f"job {job.number}"}], max_tokens=70)
    return await world.parts.gateway.complete(Call(request_id, caller, request))


async def spent(parts):
    return (await parts.usage.spent(0, None))["nano_usd"]


@story
async def test_a_change_keeps_its_audit_row_when_that_commit_fails(world):
    async with world.life() as parts:
        world.machine.next_writes = [None, None, "fail"]
        with pytest.raises(Refusal, match="store failed"):
            await parts.toolbox.call("omniroute_set_budget_guard", {"maxCost": 1, "action": "block"}, Client(OWNER))
        await parts.toolbox.call("omniroute_set_budget_guard", {"maxCost": 2, "action": "block"}, Client(OWNER))
        assert [row["success"] for row in (await parts.audit.entries(limit=9))["entries"]] == [True, True]


@story
async def test_spend_that_the_store_refused_is_written_at_a_stop(world):
    async with world.life():
        world.machine.next_writes = [None, "fail"]
        with pytest.raises(StorageError):
            await ask(world, "a/m")
    async with world.life() as parts:
        assert await spent(parts) == world.served[0].worked > 0


@story
async def test_a_price_for_a_call_with_no_tokens_is_written_later(world):
    async with world.life() as parts:
        [paid] = (await ask(world, "a/m")).attempts
        world.machine.next_writes = ["fail"]
        with pytest.raises(StorageError):
            await parts.ledger.record([], evolve(paid, usage=Usage(), rates=None))
        await trio.sleep(5)
        assert await spent(parts) == 2 * paid.nano_usd


@story
async def test_no_member_of_a_fusion_is_asked_before_the_route_is_logged(world):
    async with world.life():
        world.machine.disk_full = True
        with pytest.raises(StorageError):
            await ask(world, "panel")
        assert not world.served


@story
async def test_a_route_outlives_the_failure_of_its_first_commit(world):
    async with world.life() as parts:
        world.machine.next_writes = ["fail"]
        with pytest.raises(StorageError):
            await ask(world, "fallback", world.callers[0])
        explained = await parts.explainer.explain(world.jobs[0].request_id, OWNER)
        assert explained["status"] == "failed" and explained["replay"]["matches"]
        await check_at_rest(world, parts)


@story
async def test_a_breaker_that_cannot_be_saved_costs_no_answer(world):
    async with world.life() as parts:
        world.network.fault_rate = 100
        with pytest.raises(Refusal, match="refused"):
            await ask(world, "a/m")
        world.network.fault_rate, world.machine.next_writes = 0, [None, None, "fail"]
        assert (await ask(world, "a/m")).attempt.outcome == "answered" and "a" in parts.health.state.breakers


@story
async def test_spend_counts_in_the_day_that_the_clock_went_back_to(world):
    async with world.life() as parts:
        world.network.on_request = lambda job: setattr(world.clock, "offset_ms", world.clock.offset_ms - DAY_MS)
        await ask(world, "a/m", world.callers[1])
        world.clock.offset_ms += DAY_MS
        await check_at_rest(world, parts)


@story
async def test_a_guard_holds_across_a_restart_after_the_clock_went_back(world):
    async with world.life() as parts:
        await parts.toolbox.call("omniroute_set_budget_guard", {"maxCost": 1, "action": "block"}, Client(OWNER))
        world.clock.offset_ms -= DAY_MS
        await ask(world, "a/m")
    async with world.life() as parts:
        [guard] = parts.budgets.of(OWNER)
        assert (await parts.ledger.describe(guard))["spent"] == world.served[0].worked / 1e9
