"""Scripted clients. Each notes what it asked for, and what it was told before the daemon died."""

from functools import partial

import trio
from attrs import define, field

from omniroute.access.callers import OWNER, Caller
from omniroute.access.keys import KeySpec
from omniroute.base.faults import as_refusal
from omniroute.base.money import to_nano_usd
from omniroute.gateway.call import Call, Wishes
from omniroute.providers.specs import ModelSpec, ProviderSpec
from omniroute.routing.combos import ComboSpec
from omniroute.tools.toolbox import Client
from omniroute.wire.inbound import Inbound
from tests.simulation.network import PRICES

CAP_USD = 0.03
REQUEST_CAP_USD = 0.009
COMBOS = {
    "fallback": ("priority", {"maxRetries": 1, "retryDelayMs": 100}),
    "shuffle": ("p2c", {"concurrencyPerModel": 1, "queueTimeoutMs": 1500}),
    "smart": ("auto", {"timeoutMs": 2000}),
    "panel": ("fusion", {"fusionTuning": {"stragglerGraceMs": 100}}),
    "stages": ("pipeline", {}),
}


@define
class Job:
    number: int
    kind: str
    caller: Caller = field(repr=lambda caller: caller.id)
    arguments: dict | None = None
    """Of a tool call. No two calls have the same."""
    request_id: str | None = None
    outcome: str | None = None
    """`ok`, a refusal's code, or None if the client heard nothing."""
    excused: bool = False
    """The daemon died, or its log crashed in a loop, in the life in which this ran."""


async def set_up(parts):
    """Returns the callers: a key with a monthly budget, one with a daily budget, and one with none."""
    for name, (prompt, output) in PRICES.items():
        spec = ProviderSpec(name=name, base_url=f"https://{name}.test/v1", first_output_timeout=4, idle_timeout=3)
        await parts.providers.add(spec, OWNER)
        await parts.providers.declare_model(
            ModelSpec(model=f"{name}/m", input_price=prompt, output_price=output), OWNER
        )
    for name, (strategy, config) in COMBOS.items():
        await parts.combos.create(ComboSpec(name, [f"{each}/m" for each in PRICES], strategy, config=config), OWNER)
    limits = {"monthly_usage_limit_usd": CAP_USD}, {"daily_usage_limit_usd": CAP_USD}, {}
    return [(await parts.keys.create(KeySpec("k", ["*"], **limit), OWNER))[0].caller for limit in limits]


async def work(parts, machine, chance, job):
    with trio.move_on_after(chance.choice((0, 0.001, 0.02, 0.3, 1.5)) if chance.random() < 0.2 else float("inf")):
        try:
            await KINDS[job.kind](parts, chance, job)
            outcome = "ok"
        except Exception as error:
            outcome = as_refusal(error).code
        job.outcome = None if machine.dead else outcome


def _messages(job):
    return [{"role": "user", "content": f"This is job {job.number}"}]


async def _complete(parts, chance, job, *, capped=False):
    async def send(attempt, data):
        await trio.sleep(chance.choice((0, 0, 0.5)))

    limit = chance.choice(({}, {"max_tokens": 70}, {"max_tokens": 100}))
    model, stream = chance.choice([*COMBOS, "a/m"]), chance.random() < 0.5
    request = Inbound.chat(model=model, messages=_messages(job), stream=stream, **limit)
    job.request_id = parts.gateway.new_request_id()
    wishes = Wishes(to_nano_usd(REQUEST_CAP_USD) if capped else None)
    with parts.drain.admit():
        await parts.gateway.complete(Call(job.request_id, job.caller, request, wishes), send)


async def _call(parts, job, tool, **arguments):
    job.arguments = arguments
    return (await parts.toolbox.call(f"omniroute_{tool}", arguments, Client(job.caller))).result


async def _route(parts, chance, job):
    result = await _call(parts, job, "route_request", model=chance.choice(list(COMBOS)), messages=_messages(job))
    job.request_id = result["requestId"]


async def _create_combo(parts, chance, job):
    await _call(parts, job, "create_combo", name=f"made-{job.number}", models=[{"provider": "a", "model": "m"}])


async def _guard(parts, chance, job):
    await _call(parts, job, "set_budget_guard", maxCost=usd_of(job), action="block")


async def _read(parts, chance, job):
    await _call(parts, job, "check_quota", provider=f"job-{job.number}")


async def _setting(parts, chance, job):
    with parts.drain.admit():
        await parts.settings.update({"dailyBudgetUsd": usd_of(job)}, OWNER)


async def _reorder(parts, chance, job):
    models = [f"{each}/m" for each in chance.sample(list(PRICES), 3)]
    with parts.drain.admit():
        await parts.combos.edit("fallback", ComboSpec(models=models, description=f"job {job.number}"), OWNER)


def usd_of(job):
    """An amount by which the job's change can be recognised."""
    return (50_000 + job.number) / 1e6


KINDS = {
    "complete": _complete,
    "capped": partial(_complete, capped=True),
    "route": _route,
    "create_combo": _create_combo,
    "guard": _guard,
    "read": _read,
    "setting": _setting,
    "reorder": _reorder,
}
WEIGHTS = (9, 2, 2, 2, 1, 1, 1, 1)
