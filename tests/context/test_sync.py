import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omniroute.base.errors import Refusal
from omniroute.context.notes import mirror
from tests.support.daemon import until
from tests.support.mcp import checked, official_client
from tests.support.services import refused


def notes(root, hidden=False):
    files = {str(each.relative_to(root)): each for each in root.rglob("*") if each.is_file()}
    return {name: each.read_text() for name, each in files.items() if hidden or not name.startswith(".")}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
async def sides(daemon, tmp_path):
    vault, other = tmp_path / "vault", tmp_path / "cloud"
    write(vault / "a.md", "a")
    write(other / "d/b.md", "b")
    await daemon.enable_mcp()
    await daemon.api("POST", "/settings/obsidian-sync", {"vaultPath": str(vault), "otherPath": str(other)})
    assert (await daemon.tool("obsidian_sync_trigger")).items() >= {"ok": True, "pulled": 1, "pushed": 1}.items()
    return vault, other


@pytest.mark.parametrize(
    ("resolution", "kept"), [("local", ["phone"]), ("remote", ["desk"]), ("keep-both", ["desk", "phone"])]
)
async def test_edits_on_both_sides_are_a_conflict_and_deletions_go_to_the_trash(daemon, sides, resolution, kept):
    vault, other = sides
    write(vault / "a.md", "desk")
    write(other / "a.md", "phone")
    (other / "d/b.md").unlink()
    await daemon.restart()
    async with official_client(daemon) as client:
        assert (await checked(client, "obsidian_sync_trigger")).items() >= {"conflicts": 1, "deleted": 1}.items()
        [conflict] = (await checked(client, "obsidian_sync_conflicts"))["conflicts"]
        assert notes(vault) == notes(other) == {conflict["path"]: "desk", conflict["conflictPath"]: "phone"}
        await checked(client, "obsidian_sync_resolve_conflict", path="a.md", resolution=resolution)
        await checked(client, "obsidian_sync_trigger")
        assert (await checked(client, "obsidian_sync_status"))["lastSync"]["ok"]
        assert "no conflict" in await refused(client, "obsidian_sync_resolve_conflict", path="a.md", resolution="local")
    assert notes(vault) == notes(other) and sorted(notes(vault).values()) == kept
    assert set(notes(vault, hidden=True).values()) == {"b", "desk", "phone"}


async def test_a_missing_or_emptied_side_stops_the_sync(daemon, sides):
    vault, other = sides
    shutil.rmtree(other)
    assert "mounted" in (await daemon.http.post("/api/tools/obsidian_sync_trigger")).text and not other.exists()
    write(other / "desktop.ini", "")
    assert "suddenly empty" in (await daemon.http.post("/api/tools/obsidian_sync_trigger")).text
    await daemon.api("DELETE", "/settings/obsidian-sync")
    await daemon.api(
        "POST", "/settings/obsidian-sync", {"vaultPath": str(vault), "otherPath": str(other), "everySeconds": 1}
    )
    await until(lambda: (other / "d/b.md").exists())
    assert notes(other) == {"a.md": "a", "d/b.md": "b", "desktop.ini": ""}


async def test_links_and_files_that_a_drive_has_evicted_are_left_alone(daemon, sides, tmp_path):
    vault, other = sides
    (outside := tmp_path / "outside").mkdir()
    (other / "e").symlink_to(outside)
    write(vault / "e/c.md", "c")
    (other / "a.md").rename(other / ".a.md.icloud")
    outcome = await daemon.tool("obsidian_sync_trigger")
    assert [each["path"] for each in outcome["problems"]] == ["a.md", "e/c.md"] and not outcome["ok"]
    assert not notes(outside) and len(notes(vault)) == 3


class PowerCut(BaseException):
    pass


EDITS = st.tuples(st.integers(0, 1), st.sampled_from(["a.md", "b.md", "d/c.md"]), st.booleans())
ROUNDS = st.tuples(st.lists(EDITS, max_size=4), st.integers(0, 20), st.one_of(st.sampled_from(["cut", "crash"]), EDITS))


@settings(max_examples=150)
@given(st.lists(ROUNDS, max_size=6))
def test_no_version_is_lost_whatever_interrupts_a_round(rounds):
    """At some step a round is cancelled, crashes before its state is saved, or meets a user's edit."""
    with tempfile.TemporaryDirectory() as folder:
        roots, agreed, versions, written = [Path(folder, side) for side in "vo"], {}, set(), iter(range(99))
        for root in roots:
            write(root / "anchor.md", "anchor")

        def edit(side, name, deletes):
            path = roots[side] / name
            versions.discard(path.exists() and path.read_text())  # The user gives this one up.
            if deletes:
                path.unlink(missing_ok=True)
            else:
                write(path, version := f"version {next(written)}")
                versions.add(version)

        def sync(agreed, at_step=None, interruption=None):
            steps = iter(range(999))

            def checkpoint():
                if next(steps) == at_step:
                    if isinstance(interruption, str):
                        raise PowerCut
                    edit(*interruption)

            with suppress(PowerCut, Refusal):
                mirror.Round(*(mirror.Side(root, checkpoint) for root in roots), agreed).run()

        for edits, at_step, interruption in rounds:
            for each in edits:
                edit(*each)
            sync(dict(agreed) if interruption == "crash" else agreed, at_step, interruption)
            assert versions <= {text for root in roots for text in notes(root, hidden=True).values()}
        for _ in range(2):
            sync(agreed)
        assert notes(roots[0]) == notes(roots[1]) and versions <= set(notes(roots[0]).values())
