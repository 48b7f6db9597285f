import json
import shutil

import pytest

from omniroute.extensions.guides import catalog
from tests.support.mcp import checked, official_client

TOTALS = {"api": 23, "cli": 21, "config": 1}
IDS = {
    "api": """auth providers models combos-routing api-keys usage-logs budget settings proxies cache compression
        context-rtk resilience cli-tools tunnels sync-cloud db-backups webhooks mcp agents-a2a version-manager inference
        github-skills""",
    "cli": """serve health providers keys models chat routing resilience compression contexts cost-usage mcp a2a tunnel
        backup-sync policy-audit batches eval plugins-skills setup skill-collector""",
    "config": "codex-cli",
}


def ids_of(listing):
    return [skill["id"] for skill in listing["skills"]]


async def test_a_client_lists_filters_and_reads_every_guide(daemon):
    await daemon.enable_mcp()
    async with official_client(daemon, await daemon.key("read:catalog")) as client:
        for category, names in IDS.items():
            listing = await checked(client, "agent_skills_list", category=category)
            assert ids_of(listing) == [f"{category.replace('api', 'omni')}-{name}" for name in names.split()]
            assert (listing["count"], listing["coverage"]["totalSkills"]) == (TOTALS[category], 45)
        assert ids_of(await checked(client, "agent_skills_list", area="mcp")) == ["omni-mcp"]
        assert ids_of(await checked(client, "agent_skills_list", area="cli-mcp")) == ["cli-mcp"]
        assert ids_of(await checked(client, "agent_skills_list", area="mcp", category="cli")) == []
        coverage = await checked(client, "agent_skills_coverage")
        assert all(coverage[category] == {"have": total, "total": total} for category, total in TOTALS.items())

        for entry in (await checked(client, "agent_skills_list"))["skills"]:
            guide = await checked(client, "agent_skills_get", id=entry["id"])
            markdown, raw = guide.pop("markdown"), await daemon.http.get(entry["rawUrl"])
            name, description = markdown["frontmatter"].values()
            assert guide == entry and entry["githubUrl"] is None
            assert raw.text == f"---\nname: {name}\ndescription: {json.dumps(description)}\n---\n\n{markdown['body']}"
            assert raw.headers["content-type"] == "text/markdown; charset=utf-8"


async def test_the_routes_answer_as_the_tools_do(daemon):
    assert ids_of(await daemon.api("GET", "/agent-skills?category=config&area=")) == ["config-codex-cli"]
    guide = await daemon.api("GET", "/agent-skills/omni-api-keys")
    assert "POST /api/keys" in guide["endpoints"] and guide["markdown"]["body"].startswith("# API keys\n")
    refused = await daemon.http.get("/api/agent-skills?category=web")
    assert (refused.status_code, refused.json()["error"]["details"][0]["field"]) == (400, "category")


@pytest.mark.parametrize("id", ["omni-nothing", "", "../guides/omni-auth", "omni-auth\0"])
async def test_an_id_outside_the_catalog_is_refused(daemon, id):
    refused = await daemon.http.post("/api/tools/omniroute_agent_skills_get", json={"id": id})
    assert refused.status_code == 404 and "No guide has the id" in refused.text


async def test_a_missing_file_lowers_coverage_and_is_named(daemon, monkeypatch, tmp_path):
    copy = shutil.copytree(catalog.FOLDER, tmp_path / "guides", ignore=shutil.ignore_patterns("cli-eval"))
    monkeypatch.setattr(catalog, "FOLDER", copy)
    coverage = await daemon.tool("agent_skills_coverage")
    assert (coverage["cli"], coverage["totalSkills"]) == ({"have": 20, "total": 21}, 44)
    refused = await daemon.http.get("/api/agent-skills/cli-eval/raw")
    assert refused.status_code == 404 and "'cli-eval' is missing" in refused.text
