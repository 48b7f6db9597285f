import os
import re
import signal

import pytest
import trio

from tests.support.processes import Shell
from tests.support.provider import Provider


def assert_nothing_is_left(story, temp):
    with pytest.raises(ProcessLookupError):
        os.kill(int(re.search(r"as process (\d+)", story)[1]), 0)
    assert list(temp.iterdir()) == []


async def test_the_story_is_told_without_the_users_daemon_keys_or_proxy(daemon, shell, nursery, tmp_path):
    trap = await nursery.start(Provider().serve)
    (temp := tmp_path / "temp").mkdir()
    users = {"OMNIROUTE_BASE_URL": daemon.url, "OMNIROUTE_API_KEY": daemon.token, "HTTP_PROXY": trap.origin}
    story = await shell.run("demo", "--exit", TMPDIR=str(temp), **users)

    assert re.search(r"scripted-flaky/small +failed.*\n +scripted-steady/large +chosen", story)
    before, after = story.split("$ kill -9")
    assert "Stopped by a budget" in before and "Stopped by a budget" in after
    [spent] = set(re.findall(r"total .* \$(\S+)", story))
    assert 0.04 < float(spent) <= 0.05 and spent in before and spent in after
    assert trap.connections == 0 and (await daemon.api("GET", "/combos"))["combos"] == []
    assert_nothing_is_left(story, temp)


async def test_the_dashboard_has_data_until_ctrl_c(shell, nursery, tmp_path):
    trap = await nursery.start(Provider().serve)
    (temp := tmp_path / "temp").mkdir()
    users = {"OPENAI_API_KEY": "sk-the-users-own", "OPENAI_BASE_URL": trap.url}
    async with shell.spawn("demo", "--no-open", TMPDIR=str(temp), **users) as demo:
        try:
            story = ""
            while "DATA_DIR=" not in story and demo.process.poll() is None:
                story += await demo.line() + "\n"
            assert re.search(r"^http://127\.0\.0\.1:\d+/dashboard", story, re.MULTILINE)
            [data] = temp.glob("*/data")
            visitor = Shell(data)
            assert all(each["name"].startswith("scripted-") for each in await visitor.json("providers", "list"))
            assert len((await visitor.json("cost", "--by", "key"))["rows"]) == 4
            assert "omniroute_list_combos" in await visitor.run("mcp", "audit")
            assert (await visitor.json("call", "compression_status"))["analytics"]["totalTokensSaved"] > 0
        finally:
            demo.process.send_signal(signal.SIGINT)
            with trio.fail_after(30):
                await demo.process.wait()
    assert demo.process.returncode == 0
    assert_nothing_is_left(story, temp)
