import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniroute.cli.client_settings import PLANS
from omniroute.cli.jsonc import with_value
from omniroute.cli.toml_edit import with_values


async def test_every_client_gets_one_key_for_the_gateway_and_mcp(daemon, shell, tmp_path):
    assert "combos create" in await shell.run("connect", "codex", status=2)
    await daemon.pair()
    for client in PLANS:
        shown = await shell.json("connect", client)
        assert f'OMNIROUTE_API_KEY": "{shown["key"]}"' in "".join(shown["files"].values()).replace(" = ", '": ')
    assert (await daemon.chat(headers={"authorization": f"Bearer {shown['key']}"})).is_success
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


async def test_writing_keeps_the_rest_of_the_file_and_a_backup_and_can_be_repeated(daemon, shell, tmp_path):
    await daemon.pair()
    old = '\ufeff# Mine é\r\nmodel = "old"  # why\r\n\r\n[mcp_servers.other]\r\ncommand = "x"\r\n'.encode()
    (real := tmp_path / "dotfile.toml").write_bytes(old)
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").symlink_to(real)
    await shell.run("connect", "codex", "--write")
    assert "already up to date" in await shell.run("connect", "codex", "--write")
    new = real.read_bytes()
    assert new.startswith('\ufeff# Mine é\r\nmodel = "c"  # why\r\n'.encode()) and b"\n" not in new.replace(
        b"\r\n", b""
    )
    assert list(tomllib.loads(new.decode("utf-8-sig"))["mcp_servers"]) == ["other", "omniroute"]
    assert [path.read_bytes() for path in tmp_path.glob(".codex/*.bak")] == [old]
    assert real.stat().st_mode & 0o077 == 0 and (await daemon.api("GET", "/keys"))["total"] == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [(b'{\n"a": 1\n"b": 2}', "line 3"), (b"[]", "not an object"), ("{}".encode("utf-16"), "not UTF-8")],
)
async def test_a_file_that_cannot_be_read_changes_nothing(daemon, shell, tmp_path, content, words):
    (tmp_path / ".claude.json").write_bytes(content)
    assert words in await shell.run("connect", "claude-code", "-m", "a/m", "--write", status=1)
    assert not (tmp_path / ".claude").exists() and (await daemon.api("GET", "/keys"))["total"] == 0


def test_comments_and_trailing_commas_stay():
    old = '{\n\t// "servers": {\n\t"servers": { /* } */ "a": {"url": "http://x"}, },\n}\n'
    assert with_value(old, ["servers", "b"], 1) == old.replace('"servers": { /*', '"servers": {\n\t\t"b": 1, /*')


names = st.sampled_from(["a", "b", '"/*,', "é"])
values = st.recursive(
    st.none() | st.floats(0, 1) | names, lambda inner: st.lists(inner) | st.dictionaries(names, inner)
)


@given(st.dictionaries(names, st.dictionaries(names, values)), names, names, values, st.sampled_from([None, 2]))
def test_only_the_one_value_changes(old, outer, inner, value, indent):
    new = json.loads(with_value(json.dumps(old, indent=indent), [outer, inner], value))
    if value is None:
        old.get(outer, {}).pop(inner, None)
    assert new == (old if value is None else {**old, outer: {**old.get(outer, {}), inner: value}})


@pytest.mark.parametrize(
    "old",
    [
        'model = "x"\nmcp_servers.x.command = "x"\nmodel_providers.o.name = "o"\nsandbox_mode = "read-only"  # Kept\n',
        'sandbox_mode = "read-only"\nmodel_context_window = 9\n[mcp_servers.omniroute]\nurl = "u"\ntimeout = 5\n'
        '# Kept\n[mcp_servers.x]\ncommand = "x"\n',
    ],
)
async def test_the_users_own_settings_stay_in_any_layout_and_our_stale_ones_go(daemon, shell, tmp_path, old):
    await daemon.pair()
    (tmp_path / ".codex").mkdir()
    (file := tmp_path / ".codex/config.toml").write_text(old)
    await shell.run("connect", "codex", "--write")
    new = tomllib.loads(file.read_text())
    assert (new["sandbox_mode"], new["model"], new["model_provider"]) == ("read-only", "c", "omniroute")
    assert new["mcp_servers"]["omniroute"].keys() == {"command", "args", "env", *["timeout"] * ("timeout" in old)}
    assert "# Kept" in file.read_text() and "model_context_window" not in new


@pytest.mark.parametrize("unclosed", ['"' + '\\"' * 200_000, "/* " * 200_000], ids=["string", "comment"])
def test_what_is_never_closed_is_read_once(unclosed):
    """Reading again from each quote or slash would take minutes."""
    with pytest.raises(ValueError, match="line 2"):
        with_value('{"a":\n' + unclosed, ["a"], 1)


def test_a_doubled_carriage_return_is_refused_rather_than_mended_in_silence():
    assert with_values("a = 1\r\nb = 2\r\n", {("a",): 3}) == "a = 3\r\nb = 2\r\n"
    with pytest.raises(ValueError, match="line 1"):
        with_values("a = 1\r\r\nb = 2\r\n", {("a",): 3})
