import sqlite3
import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest
import trio
from attrs import evolve, frozen
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from eventlog import (
    Codec,
    DamagedEvent,
    EventLog,
    Fold,
    Projection,
    SideWrite,
    SqliteStore,
    StorageError,
    event,
    expire_some,
    replay,
    save_snapshot,
)
from eventlog.schema import MIGRATIONS
from tests.support.daemon import until


@event("bank", "paid", topic="account")
@frozen
class Paid:
    account: str
    cents: int


@event("door", "opened")
@frozen
class Opened:
    pass


@frozen
class Total:
    cents: int = 0


TOTAL = Fold("bank", Total(), lambda total, paid: Total(total.cents + paid.cents))
BALANCES = Projection(
    "balances",
    version=1,
    columns={"account": str, "cents": int},
    key=["account"],
    sums=["cents"],
    indexes=[["cents"]],
    rows={Paid: lambda record: (record.event.account, record.event.cents)},
)


@asynccontextmanager
async def open_log(path, classes=(Paid, Opened), projections=(BALANCES,), store_class=SqliteStore, now_ms=1234):
    with closing(store_class(path)) as store:
        log = EventLog(store, Codec(classes), projections, now_ms=lambda: now_ms)
        async with trio.open_nursery() as nursery:
            await nursery.start(log.run)
            yield log
            nursery.cancel_scope.cancel()


async def balances(log):
    return {row["account"]: row["cents"] for row in await log.query("SELECT * FROM balances", {})}


def tamper(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(sql).fetchall()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.db"


async def test_parallel_appends_share_commits_and_each_gets_its_own_records(path):
    commits, results = [], {}

    class Counting(SqliteStore):
        def commit(self, rows, *rest, sync):
            commits.append(len(rows))
            super().commit(rows, *rest, sync=sync)

    async with open_log(path, store_class=Counting) as log:

        async def pay(cents):
            results[cents] = await log.append([Paid("a", cents), Opened()])

        async with trio.open_nursery() as nursery:
            for cents in range(50):
                nursery.start_soon(pay, cents)
    assert sum(commits) == 100 and len(commits) <= 3
    for cents, (paid, opened) in results.items():
        assert (paid.event, opened.position) == (Paid("a", cents), paid.position + 1)


async def test_a_failed_commit_changes_nothing_and_the_log_recovers(path):
    async with open_log(path) as log:
        tamper(path, "CREATE TRIGGER full BEFORE INSERT ON balances BEGIN SELECT raise(FAIL, 'disk is full'); END")
        with pytest.raises(StorageError, match="disk is full"):
            await log.append([Paid("a", 1)], side=[SideWrite("k", b"v")])
        assert "disk is full" in log.fault
        assert (await log.read(), log.store.side_values("")) == ([], {})
        tamper(path, "DROP TRIGGER full")
        [record] = await log.append([Paid("a", 2)])
        assert (record.position, log.fault, await balances(log)) == (1, None, {"a": 2})


async def test_health_recovers_with_no_append(path, monkeypatch):
    monkeypatch.setattr("eventlog.log.PROBE_EVERY_S", 0.01)
    async with open_log(path) as log:
        tamper(path, "CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT raise(FAIL, 'disk is full'); END")
        with pytest.raises(StorageError):
            await log.append([Opened()])
        await trio.sleep(0.05)
        assert log.fault
        tamper(path, "DROP TRIGGER full")
        await until(lambda: log.fault is None)
        assert await log.read() == []


async def test_a_permanent_event_that_is_lost_among_expired_ones_is_noticed(path):
    async with open_log(path) as log:
        await log.append([Paid("a", 1), Opened(), Paid("a", 1)])
        assert await expire_some(log, 2000, (), [TOTAL]) == 2
        tamper(path, "DELETE FROM events WHERE position = 2")
        assert (await log.verify()).problems == ["1 of the events up to 3 are missing, and did not expire"]


async def test_a_wrong_clock_neither_stalls_expiry_nor_hastens_it(path):
    for now_ms in (10, 10**12, 20, 30, 5000):
        async with open_log(path, now_ms=now_ms) as log:
            await log.append([Paid("a", 1)])
    async with open_log(path, now_ms=5) as log:
        assert await expire_some(log, -100, (), [TOTAL]) is None
    async with open_log(path, now_ms=6000) as log:
        assert await expire_some(log, 100, (), [TOTAL]) == 4


async def test_a_table_keeps_expired_totals_when_it_gains_a_column(path):
    async with open_log(path) as log:
        await log.append([Paid("a", 3), Paid("a", 4)])
        await expire_some(log, 2000, (), [TOTAL])
    columns, rows = {"account": str, "times": int, "cents": int}, {Paid: lambda it: ("a", 1, it.event.cents)}
    async with open_log(path, projections=[evolve(BALANCES, version=2, columns=columns, rows=rows)]) as log:
        assert await balances(log) == {"a": 7}


async def test_an_event_that_cannot_be_encoded_fails_alone(path):
    async with open_log(path) as log:
        with pytest.raises(ValueError, match="surrogate"):
            await log.append([Opened(), Paid("\ud83d", 1)])
        await log.append([Paid("a", 1)])
        assert [record.event for record in await log.read()] == [Paid("a", 1)]


async def test_events_are_found_by_stream_and_topic(path):
    async with open_log(path) as log:
        await log.append([Paid("a", 1), Opened(), Paid("b", 2), Paid("a", 3)])
        assert [record.position for record in await log.read(topic="a")] == [1, 4]
        assert [record.position for record in await log.read(stream="bank", newest_first=True, limit=2)] == [4, 3]


async def test_a_subscriber_misses_nothing(path, nursery):
    async with open_log(path) as log:
        seen = []

        async def subscribe():
            while len(seen) < 600:
                seen.extend(record.position for record in await log.follow(len(seen)))

        async with trio.open_nursery() as subscribers:
            subscribers.start_soon(subscribe)
            for _ in range(6):
                await log.append([Opened()] * 100, sync=True)
    assert seen == list(range(1, 601))


@pytest.mark.parametrize("change", ["payload = x'a0'", "at_ms = 5", "topic = 'b'", "shape = 9", "payload = 'text'"])
async def test_damage_is_named_and_never_skipped(path, change):
    async with open_log(path) as log:
        await log.append([Paid("a", 1)] * 5)
        tamper(path, f"UPDATE events SET {change} WHERE position = 2")
        tamper(path, "DELETE FROM events WHERE position = 4")
        with pytest.raises(DamagedEvent, match="event 2"):
            await replay(log, TOTAL)
        assert (await log.verify()).problems == ["event 2 does not match its checksum", "events 4 to 4 are missing"]


async def test_old_events_are_upgraded_when_read_and_newer_ones_refused(path):
    @event("bank", "paid", upgrades=[lambda old: {"mills": old["cents"] * 10}])
    @frozen
    class PaidInMills:
        mills: int

    async with open_log(path) as log:
        await log.append([Paid("a", 7)])
    async with open_log(path, [PaidInMills], ()) as log:
        await log.append([PaidInMills(5)])
        assert [record.event.mills for record in await log.read()] == [70, 5]
    async with open_log(path) as log:
        with pytest.raises(DamagedEvent, match="newer version"):
            await log.read()


async def test_a_snapshot_shortens_replay_and_a_damaged_one_is_passed_over(path):
    async with open_log(path) as log:
        await log.append([Paid("a", 1)] * 10)
        await save_snapshot(log, TOTAL, Total(4), 4)
        await save_snapshot(log, TOTAL, Total(8), 8)
        assert (await replay(log, TOTAL)).events_since_snapshot == 2
        tamper(path, "UPDATE snapshots SET payload = x'00' WHERE position = 8")
        replayed = await replay(log, TOTAL)
        assert (replayed.state, replayed.events_since_snapshot) == (Total(10), 6)


async def test_rebuild_mends_a_drifted_table_while_appends_go_on(path):
    async with open_log(path) as log:
        await log.append([Paid("a", 1)] * 2000)
        tamper(path, "INSERT INTO balances VALUES ('ghost', 5)")

        async def keep_paying():
            for _ in range(200):
                await log.append([Paid("b", 1)])

        async with trio.open_nursery() as nursery:
            nursery.start_soon(keep_paying)
            [rebuilt] = await log.rebuild()
        assert (rebuilt.rows_corrected, await balances(log)) == (1, {"a": 2000, "b": 200})


async def test_a_changed_projection_is_rebuilt_at_start(path):
    async with open_log(path) as log:
        await log.append([Paid("a", 3)])
    doubled = evolve(BALANCES, version=2, rows={Paid: lambda record: ("a", record.event.cents * 2)})
    async with open_log(path, projections=[doubled]) as log:
        assert await balances(log) == {"a": 6}


async def test_an_erased_side_value_leaves_the_disk(path):
    async with open_log(path) as log:
        await log.append([Opened()], side=[SideWrite("secret/a", b"hunter2" * 4)], sync=True)
        assert log.store.side_values("secret/") == {"secret/a": b"hunter2" * 4}
        await log.append([Opened()], side=[SideWrite("secret/a", None)], sync=True)
        assert not any(b"hunter2" in file.read_bytes() for file in path.parent.iterdir())


async def test_an_erasure_that_a_reader_held_up_is_finished_later(path):
    async with open_log(path) as log:
        await log.append([Opened()], side=[SideWrite("secret/a", b"hunter2" * 4)])
        with closing(sqlite3.connect(path)) as backup:
            backup.executescript("BEGIN; SELECT * FROM events")
            await log.append([Opened()], side=[SideWrite("secret/a", None)])
        await log.in_writer(log.store.upkeep)
        assert not any(b"hunter2" in file.read_bytes() for file in path.parent.iterdir())


async def test_a_migration_backs_up_first_and_is_all_or_nothing(path):
    async with open_log(path) as log:
        await log.append([Paid("a", 1)])

    def add_table(db):
        db.table("extra").create({"id": int})

    def fail(db):
        db.execute("SELECT * FROM missing")

    with pytest.raises(StorageError, match="missing"):
        SqliteStore(path, [*MIGRATIONS, add_table, fail])
    assert tamper(path, "SELECT name FROM sqlite_master WHERE name = 'extra'") == []
    SqliteStore(path, [*MIGRATIONS, add_table]).close()
    assert tamper(path.with_name("log.db.format-1.bak"), "SELECT count(*) FROM events") == [(1,)]
    newer = path.read_bytes()
    with pytest.raises(StorageError, match="has format 2"):
        SqliteStore(path)
    assert path.read_bytes() == newer


def test_a_file_that_is_not_ours_is_refused_untouched(path, tmp_path):
    path.write_text("not a database, but somebody's notes")
    with pytest.raises(StorageError, match=r"log\.db"):
        SqliteStore(path)
    assert path.read_text() == "not a database, but somebody's notes"
    tamper(tmp_path / "other.db", "CREATE TABLE theirs (id)")
    with pytest.raises(StorageError, match="another program"):
        SqliteStore(tmp_path / "other.db")


class LogMachine(RuleBasedStateMachine):
    """Every step opens the file anew, so each history is also full of restarts."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.history = []
        self.now_ms = self.cutoff_ms = 0

    def teardown(self):
        self.folder.cleanup()

    def run(self, step):
        async def main():
            self.now_ms += 1
            async with open_log(Path(self.folder.name, "log.db"), now_ms=self.now_ms) as log:
                return await step(log)

        return trio.run(main)

    def total_upto(self, position):
        return Total(
            sum(it.event.cents for it in self.history if isinstance(it.event, Paid) and it.position <= position)
        )

    @rule(events=st.lists(st.builds(Paid, st.sampled_from("abc"), st.integers(-9, 9)) | st.just(Opened()), max_size=4))
    def append(self, events):
        self.history += self.run(lambda log: log.append(events))

    @rule()
    def snapshot(self):
        replayed = self.run(lambda log: replay(log, TOTAL))
        self.run(lambda log: save_snapshot(log, TOTAL, replayed.state, replayed.position))

    @rule(age_ms=st.integers(0, 6))
    def expire(self, age_ms):
        self.cutoff_ms = max(self.cutoff_ms, self.now_ms - age_ms)
        self.run(lambda log: expire_some(log, self.cutoff_ms, (), [TOTAL]))

    @rule()
    def rebuild_finds_the_same_rows(self):
        assert self.run(lambda log: log.rebuild())[0].rows_corrected == 0

    @rule(position=st.integers(0, 20))
    def any_state_since_the_horizon_can_be_replayed(self, position):
        state, horizon = self.run(lambda log: replay(log, TOTAL, position)).state, self.run(self.horizon)
        assert position < horizon or state == self.total_upto(position)

    async def horizon(self, log):
        return log.horizon

    @invariant()
    def log_and_projection_match_the_history(self):
        async def check(log):
            left = [it for it in self.history if it.at_ms >= self.cutoff_ms or it.event == Opened()]
            assert [it for it in await log.read() if isinstance(it.event, Paid | Opened)] == left
            assert (
                Total(sum((await balances(log)).values())) == (await replay(log, TOTAL)).state == self.total_upto(999)
            )
            assert (await log.verify()).problems == []

        self.run(check)


TestLog = LogMachine.TestCase
TestLog.settings = settings(max_examples=15, stateful_step_count=12)
