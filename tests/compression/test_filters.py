"""Users' own filters, and `omniroute compress`."""

import hashlib
import json

import pytest

from omniroute.compression.rtk.filter_files import load_filters

OUTPUT = b"".join(b"tick number %d\n" % n for n in range(20)) + b"Result: v12 shipped\n"
FILTER = {
    "id": "ship",
    "label": "Ship",
    "category": "generic",
    "match": {"commands": ["^ship\\b"]},
    "rules": {"dropPatterns": ["^tick"], "replace": [{"pattern": "v(\\d+)", "replacement": "version $1"}]},
    "tests": [{"name": "ticks", "command": "npx ship", "input": "tick\nv1", "expected": "version 1"}],
}
TOML = """[filters.ship]
match_command = '^ship'
strip_lines_matching = ['^tick']
replace = [{ pattern = 'v(\\d+)', replacement = 'version $1' }]
[[tests.ship]]
input = "v1"
expected = "version 1"
"""


@pytest.mark.parametrize(("name", "content"), [("filters.json", json.dumps(FILTER, indent=1)), ("filters.toml", TOML)])
async def test_a_filter_file_as_windows_saves_it_works_with_no_daemon(shell, name, content):
    shell.folder.rtk.mkdir(parents=True)
    (shell.folder.rtk / name).write_text(content, "utf-8-sig", newline="\r\n")
    assert (
        await shell.run("compress", "--command", "ship it", stdin=OUTPUT)
        == "Result: version 12 shipped\n[rtk folded 20 of 21 lines]\n"
    )
    assert not shell.daemon and (await shell.json("compression", "filters"))["custom"] == ["ship"]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"rules": {"dropPatterns": ["ok", "(?<=a)b"]}}, "rules.dropPatterns[1]: is not an RE2 regex"),
        ({"rules": {"matchOutput": [{"pattern": "a", "message": "b", "unless": "("}]}}, "rules.matchOutput[0].unless"),
        ({"rules": {"dropPattern": []}}, "rules.dropPattern: is not a known field"),
        ({"rules": {"maxLines": "many"}}, "rules.maxLines"),
        ({"rules": {}}, "tests[0].expected"),
        ({"match": {}}, "match: needs"),
    ],
)
def test_an_invalid_filter_is_skipped_by_file_and_field_and_the_rest_stay(tmp_path, change, field):
    (tmp_path / "filters.json").write_text(json.dumps([FILTER | change | {"id": "bad"}, FILTER]))
    [kept], [problem] = load_filters([tmp_path])
    assert kept.id == "ship" and all(part in problem for part in (str(tmp_path / "filters.json"), "'bad'", field))


def test_truncation_spares_failures_and_a_hostile_regex_ends(tmp_path):
    rules = {"headLines": 1, "tailLines": 1, "dropPatterns": ["^(a+)+$"], "collapsePatterns": ["^tick"]}
    (tmp_path / "filters.json").write_text(
        json.dumps(FILTER | {"rules": rules, "tests": [], "preserve": {"summaryPatterns": ["^sum"]}})
    )
    [own], _ = load_filters([tmp_path])
    text = f"tick\ntick\n{'a' * 5000}!\nIt failed\nsum 3\nx\nlast"
    assert own.apply(text) == "tick [+1 alike]\n[1 lines cut]\nIt failed\nsum 3\n[1 lines cut]\nlast"


async def test_a_projects_filters_count_only_once_they_are_trusted(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (project := tmp_path / ".rtk").mkdir()
    (project / "filters.json").write_bytes(content := json.dumps(FILTER).encode())
    assert "trust.json" in await shell.run("compression", "filters", status=1)
    (project / "trust.json").write_text(json.dumps({"filtersSha256": hashlib.sha256(content).hexdigest()}))
    assert "tick" not in await shell.run("compress", "--command", "ship", stdin=OUTPUT)


async def test_a_pipe_passes_on_what_it_cannot_shorten(shell):
    prose = b"Could you please explain the difference between the two of them?\r\n"
    assert await shell.run("compress", stdin=prose) == prose.decode() and await shell.run("compress") == ""
    assert (
        await shell.run("compress", "--engine", "stacked", stdin=prose) == "explain difference between two of them?\r\n"
    )
    assert (await shell.json("compress", stdin=b"\xff\xfe\x00"))["bytesAfter"] == 3
    assert "minimal, standard" in await shell.run("compress", "--intensity", "full", status=2)
