"""What must hold after every run. Sums are worked out here from the events, apart from the daemon's own code."""

from collections import Counter, defaultdict

import msgspec

from omniroute.access.callers import OWNER
from omniroute.access.settings import SettingChanged
from omniroute.base.money import to_nano_usd
from omniroute.routing.book import ComboSaved
from omniroute.routing.router import RouteDecided
from omniroute.spend.attempts import UNCALLED, AttemptEnded, RequestFailed, ReservationLost, Reserved
from omniroute.spend.budgets import EVERYONE, GuardSet
from tests.simulation.clients import CAP_USD, REQUEST_CAP_USD, usd_of

UNRECORDED = (None, "storage_fault", "stopping")
"""With these outcomes a client was not told that its call is on record."""


def keepers(parts):
    return parts.settings, parts.keys, parts.providers, parts.combos, parts.health, parts.budgets


def tasks_under(task):
    children = [child for nursery in task.child_nurseries for child in nursery.child_tasks]
    return [*children, *(each for child in children for each in tasks_under(child))]


async def all_records(log):
    return [record async for page in log.pages() for record in page]


def events_of(records, *classes):
    return [record.event for record in records if isinstance(record.event, classes)]


def charges(records):
    """When, to whom and for which request; then what was spent, and what is unconfirmed."""
    for record in records:
        match event := record.event:
            case AttemptEnded():
                yield record.at_ms, event.caller_id, event.request_id, event.nano_usd, event.unconfirmed_nano_usd
            case ReservationLost(reserved, at_ms):
                yield at_ms, reserved.caller_id, reserved.request_id, 0, reserved.nano_usd


async def check_at_rest(world, parts):
    """In a daemon that has come through its faults, and has no client left."""
    log, ledger = parts.log, parts.ledger
    for keeper in keepers(parts):
        assert keeper.state == await keeper.state_at(log.position), f"the {keeper.fold.stream} are not the log's"
    assert not ledger._held and len(ledger._free_slots) == ledger._slots_made, "a reservation leaked"
    assert not parts.toolbox._slots and not parts.drain.in_flight, "a slot leaked"
    assert not any(each.borrowed_tokens for each in parts.gateway._services.throttle._running.values()), "a slot leaked"
    assert not any(holder.startswith("req_") for holder in ledger._accounts), "a request's account leaked"
    for table in ("reservations", "running_tool_calls"):
        assert not await log.query(f"SELECT * FROM {table}", {}), f"a row of {table} leaked"
    records = await all_records(log)
    for budget, standing in (await _standings(world, parts)).items():
        own = [each for each in charges(records) if budget.holder in (EVERYONE, each[1])]
        logged = [sum(each[column] for each in own if each[0] >= budget.since_ms) for column in (3, 4)]
        counted = [to_nano_usd(standing[name]) for name in ("spent", "unconfirmed")]
        if budget.before:
            logged = [sum(each[column] for each in own) - budget.before[column - 3] for column in (3, 4)]
        assert counted == logged, f"the ledger has {counted} for {budget.title}, and the log {logged}"


async def _standings(world, parts):
    return {each: await parts.ledger.describe(each) for caller in world.callers for each in parts.budgets.of(caller)}


async def check_history(world, parts):
    """After the last restart."""
    _check_changes(world, parts)
    await _check_audit(world, parts)
    await _check_money(world, parts)
    await _check_requests(world, parts)
    await _check_projections(parts)


def _changes(records):
    """What each change that a job can make is recognised by."""
    found = Counter(("setting", each.value) for each in events_of(records, SettingChanged))
    found.update(("guard", each.guard.nano_usd) for each in events_of(records, GuardSet))
    for each in events_of(records, ComboSaved):
        found.update([("create_combo", each.combo.name), ("reorder", each.combo.description)])
    return found


def _mark(job):
    marks = {"setting": usd_of(job), "guard": to_nano_usd(usd_of(job)), "create_combo": f"made-{job.number}"}
    return job.kind, (marks | {"reorder": f"job {job.number}"}).get(job.kind)


def _check_changes(world, parts):
    changes = _changes(world.records)
    for job in world.jobs:
        if _mark(job)[1]:
            assert (job.outcome == "ok") <= changes[_mark(job)] <= 1, f"a change was lost or repeated: {job}"
        if job.kind == "create_combo" and job.outcome == "ok":
            assert _mark(job)[1] in parts.combos.state.by_name, f"a change was lost: {job}"
    if settings := events_of(world.records, SettingChanged):
        assert parts.settings.state.daily_budget_usd == settings[-1].value, "a change was lost"


async def _check_audit(world, parts):
    rows = defaultdict(list)
    for row in (await parts.audit.entries(limit=1000))["entries"]:
        rows[row["inputHash"]].append(row["errorCode"] or "ok")
    changes, served = _changes(world.records), {each.job for each in world.served}
    for job in world.jobs:
        if job.arguments:
            codes = rows.pop(parts.vault.keyed_hash(msgspec.json.encode(job.arguments, order="sorted")), [])
            assert len(codes) <= 1, f"a call has two audit rows: {job}"
            assert job.outcome in UNRECORDED or codes == [job.outcome], f"the audit has {codes} for {job}"
            assert codes or not (changes[_mark(job)] or job.number in served), f"an effect has no audit row: {job}"
            assert job.excused or codes != ["interrupted"], f"the audit calls {job} interrupted, and nothing died"
    assert not rows, "an audit row belongs to no call"


async def _check_money(world, parts):
    records, charged, by_caller = world.records, Counter(), Counter()
    for _, caller_id, request_id, spent, unconfirmed in charges(records):
        charged[request_id] += spent + unconfirmed
        by_caller[caller_id] += spent + unconfirmed
    for table in ("attempts", "usage_by_hour"):
        sql = f"SELECT caller_id, sum(nano_usd + unconfirmed_nano_usd) FROM {table} GROUP BY 1"
        summed = Counter(dict(map(dict.values, await parts.log.query(sql, {}))))
        assert summed == by_caller, f"the sums of {table} are not the events'"

    reserved = Counter((each.request_id, each.slot) for each in events_of(records, Reserved))
    reserved.subtract((each.request_id, each.slot) for each in events_of(records, AttemptEnded))
    reserved.subtract((each.reserved.request_id, each.reserved.slot) for each in events_of(records, ReservationLost))
    assert not +reserved, "a reservation was never settled"

    lost = {each.reserved.request_id for each in events_of(records, ReservationLost)}
    priced = Counter(
        each.request_id for each in events_of(records, AttemptEnded) if each.nano_usd and not each.estimated
    )
    owed = Counter()
    for job in world.jobs:
        calls = [each for each in world.served if each.job == job.number]
        budgeted = job.caller.budgets or job.kind == "capped"
        # With no hard budget nothing is reserved, so what a death interrupts has no price in the log.
        unknown = job.excused and job.outcome != "ok"
        due = sum(each.worked if budgeted else 0 if unknown else each.delivered for each in calls)
        owed[job.caller.id] += due
        if job.request_id:
            assert charged[job.request_id] >= due, f"{due} was served and {charged[job.request_id]} charged: {job}"
            assert priced[job.request_id] <= len(calls), f"a call was charged twice: {job}"
            assert job.excused or job.request_id not in lost, f"a reservation was lost, and nothing died: {job}"
            assert job.kind != "capped" or due <= to_nano_usd(REQUEST_CAP_USD), f"a budget was passed: {job}"
    assert not owed - by_caller, "more was served than charged"
    assert owed[world.callers[0].id] <= to_nano_usd(CAP_USD), "a budget was passed"


async def _check_requests(world, parts):
    assert not world.unannounced, f"jobs {world.unannounced} reached a provider before the log knew of them"
    routed = Counter(each.request_id for each in events_of(world.records, RouteDecided))
    attempts = events_of(world.records, AttemptEnded)
    assert {each.request_id for each in attempts if each.outcome not in UNCALLED} <= routed.keys(), "a route was lost"
    endings = Counter(each.request_id for each in events_of(world.records, RequestFailed))
    endings.update(answered := [each.request_id for each in attempts if each.final])
    for job in world.jobs:
        if job.request_id:
            assert job.outcome != "ok" or job.request_id in answered, f"an answer is not in the log: {job}"
            assert job.excused or endings[job.request_id] >= routed[job.request_id], f"a request never ended: {job}"
    assert max([*routed.values(), *endings.values()], default=1) == 1, "a request began or ended twice"
    for request_id in routed:
        explained = await parts.explainer.explain(request_id, OWNER)
        assert explained["replay"]["matches"], f"the decision of {request_id} does not replay"


async def _check_projections(parts):
    drifted = [each.table for each in await parts.log.rebuild(dry_run=True) if each.rows_corrected]
    assert not drifted, f"a rebuild changes {drifted}"


async def totals(world, parts):
    standings = {f"{each.name} budget of {each.holder}": at for each, at in (await _standings(world, parts)).items()}
    return {
        "usage": await parts.usage.totals(0, OWNER, by=["caller_id", "provider"]),
        "tool calls": await parts.log.query("SELECT tool_name, sum(calls) FROM tool_calls_by_hour GROUP BY 1", {}),
        **{keeper.fold.stream: keeper.state for keeper in keepers(parts)},
        **standings,
    }


async def check_expired(world, parts, before):
    assert not await parts.log.read(stream="requests"), "old events did not expire"
    for name, now in (await totals(world, parts)).items():
        if "budget" in name and now["since"] != before[name]["since"]:  # Midnight came meanwhile.
            continue
        assert now == before[name], f"expiry changed the {name} from {before[name]} to {now}"
    assert not (await parts.log.verify()).problems, "expiry damaged the log"
    await _check_projections(parts)
