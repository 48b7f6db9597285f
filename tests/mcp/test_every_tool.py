from functools import partial

from tests.support.every_tool import call_every_tool, set_the_stage
from tests.support.mcp import CONTRACT, Session, checked
from tests.support.processes import rpc


async def test_the_list_has_exactly_the_110_names_in_45_kb(daemon):
    await daemon.enable_mcp()
    listed = await (await Session(daemon.http).open()).post(rpc("tools/list"))
    assert sorted(tool["name"] for tool in listed.json()["result"]["tools"]) == sorted(CONTRACT)
    assert len(CONTRACT) == 110 and len(listed.content) <= 45_000


async def test_each_succeeds_in_its_promised_shape_and_is_audited(daemon, shell, tmp_path):
    await daemon.restart(environ={"HOME": str(tmp_path)})
    site = await set_the_stage(daemon, tmp_path)
    async with shell.mcp() as client:
        await call_every_tool(daemon, partial(checked, client), tmp_path, site)
    assert sorted(row["toolName"] for row in await daemon.audit(limit=500, success="true")) == sorted(CONTRACT)
