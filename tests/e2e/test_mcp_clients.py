import json
import shutil
from pathlib import Path

import pytest

from omniroute.tools.catalog import ALL_TOOLS
from tests.e2e.outside import HOME, run
from tests.support.processes import COMMAND

SCENARIOS = ["server-initialize", "ping", "tools-list", "server-sse-multiple-streams", "dns-rebinding-protection"]


@pytest.mark.parametrize("transport", ["stdio", "sse", "streamable-http"])
async def test_the_typescript_client(daemon, tmp_path, transport):
    await daemon.enable_mcp(transport)
    script = shutil.copy(Path(__file__).with_name("client.mjs"), HOME)
    target = COMMAND if transport == "stdio" else daemon.url
    output = await run("node", script, transport, target, daemon.token, home=tmp_path, DATA_DIR=str(daemon.folder.root))
    assert json.loads(output) == {"tools": len(ALL_TOOLS), "stored": True}


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_the_conformance_suite(daemon, tmp_path, scenario):
    await daemon.restart(dev=True, trust_loopback=True)
    output = await run("conformance", "server", "--url", f"{daemon.url}/mcp", "--scenario", scenario, home=tmp_path)
    assert " 0 failed" in output and "Passed: 0/" not in output, output
