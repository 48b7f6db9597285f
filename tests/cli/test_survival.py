"""One quick case of the trials in tests/trials, and what a daemon says when it cannot start."""

from tests.trials.kills import kills
from tests.trials.rig import rig


async def test_what_was_acknowledged_survives_a_kill(tmp_path):
    async with rig(tmp_path / "data") as daemon:
        assert (await kills(daemon, rounds=1, seed=1))["kills aimed at load"] == 1


async def test_a_store_that_lost_its_content_is_not_taken_for_a_new_one(daemon, shell):
    await daemon.stop()
    daemon.folder.store.write_bytes(b"")
    assert "log restore" in await shell.run("serve", status=1)
    assert daemon.folder.store.read_bytes() == b""
