"""One successful call of each tool, with all the set-up that they need."""

from omniroute.access.callers import OWNER
from tests.support import outputs
from tests.support.daemon import MESSAGES
from tests.support.extensions import plugin_folder
from tests.support.github import GitHub
from tests.support.provider import json_reply
from tests.support.services import Notion, Obsidian, page, serve, set_up, web_service

WITHOUT_ARGUMENTS = """
    list_combos pick_fastest_model cost_report get_session_snapshot sync_pricing cache_stats cache_flush get_health
    check_quota db_health_check pool_status pool_health list_models_catalog radar_catalog oneproxy_fetch oneproxy_rotate
    oneproxy_stats compression_status list_compression_combos compression_combo_stats rtk_discover ccr_list ccr_stats
    memory_search memory_clear local_corpus_status browser_pool_status obsidian_check_status obsidian_list_vault
    obsidian_get_active_file obsidian_get_tags obsidian_list_commands obsidian_sync_status plugin_list plugin_scan
    plugin_executions skills_list skills_executions agent_skills_list agent_skills_coverage gamification_leaderboard
    gamification_rank gamification_profile gamification_badges gamification_invite gamification_servers
    gamification_anomalies
"""


async def set_the_stage(daemon, root):
    """The daemon's HOME must be `root`. Returns the address of a web page."""
    await daemon.pair()
    await daemon.enable_mcp()
    await set_up(daemon, "notion", Notion())
    await set_up(daemon, "obsidian", notes := Obsidian("3.6.0"))
    notes.notes["a.md"] = "Words"
    await set_up(daemon, "github", GitHub())
    for name in ("exa-search", "x-search"):
        await set_up(daemon, name, web_service(name))
    site = await serve(daemon, page("<title>T</title><p>Words</p>"))
    prices = await serve(daemon, json_reply({"m": {"litellm_provider": "x", "input_cost_per_token": 1e-6}}))
    for folder in ("documents", "vault", "cloud"):
        (root / folder).mkdir()
        (root / folder / "a.md").write_text(f"Words in the {folder}")
    for path, settings in {
        "": {"priceSource": prices.url},
        "/semantic": {"enabled": False},
        "/fetch": {"allowedHosts": [site.origin.removeprefix("http://")]},
        "/local-corpus": {"rootPath": str(root / "documents")},
        "/obsidian-sync": {"vaultPath": str(root / "vault"), "otherPath": str(root / "cloud")},
    }.items():
        await daemon.api("PATCH", f"/settings{path}", settings)
    await daemon.api("POST", "/proxies/import", {"text": "http://192.0.2.1:80"})
    await daemon.api("POST", "/gamification/grant", {"toApiKeyId": OWNER.id, "amount": 5})
    await daemon.key()
    return site.origin


async def approve_all(daemon):
    for each in (await daemon.api("GET", "/approvals"))["approvals"]:
        await daemon.api("POST", f"/approvals/{each['sha256']}")


async def call_every_tool(daemon, call, root, site):
    request_id = (await call("route_request", model="c", messages=MESSAGES))["requestId"]
    block = (await call("ccr_store", content=outputs.LOG))["metadata"]["hash"]
    await call("plugin_install", path=str(plugin_folder(root)))
    await daemon.http.post("/api/tools/github_skills_install", json=(skill := {"repoName": "acme/pdf-skill"}))
    await approve_all(daemon)
    note, edit = {"path": "n.md"}, {"operation": "append", "targetType": "heading", "target": "H", "content": "x"}
    for name, arguments in {
        "tool_search": {"query": "combo"},
        "explain_route": {"requestId": request_id},
        "test_combo": {"comboId": "c", "testPrompt": "Hi"},
        "get_combo_metrics": {"comboId": "c"},
        "create_combo": {"name": "d", "models": [{"provider": "a", "model": "m"}]},
        "set_routing_strategy": {"comboId": "d", "strategy": "round-robin"},
        "switch_combo": {"comboId": "d", "active": False},
        "simulate_route": {"model": "c", "promptTokenEstimate": 1000},
        "best_combo_for_task": {"taskType": "coding"},
        "set_budget_guard": {"maxCost": 100, "action": "alert"},
        "get_provider_metrics": {"provider": "a"},
        "set_resilience_profile": {"profile": "balanced"},
        **{f"pool_{action}": {"provider": "a"} for action in ("sessions", "warm", "reset")},
        "compression_configure": {"enabled": True},
        "set_compression_engine": {"engine": "rtk"},
        "rtk_learn": {"command": "make"},
        **{f"ccr_{action}": {"hash": block} for action in ("retrieve", "inspect", "delete")},
        "memory_add": {"type": "factual", "key": "k", "content": "Words"},
        "local_corpus_search": {"query": "words"},
        "local_corpus_read": {"relativePath": "a.md"},
        **{name: {"query": "words"} for name in ("web_search", "x_search", "notion_search", "obsidian_search_simple")},
        "web_fetch": {"url": site},
        "notion_get_page": {"pageId": Notion.PAGE},
        "notion_list_block_children": {"blockId": Notion.PAGE},
        "notion_append_blocks": {"blockId": Notion.PAGE, "children": [{}]},
        **{f"notion_{action}_database": {"databaseId": Notion.DATABASE} for action in ("get", "query")},
        **{f"obsidian_{action}_note": note | {"content": "# H"} for action in ("write", "append")},
        **{f"obsidian_{it}": note for it in ("read_note", "get_document_map", "get_note_metadata", "open_file")},
        "obsidian_patch_note": note | edit,
        "obsidian_search_structured": {"jsonLogic": {"==": [1, 1]}},
        "obsidian_get_periodic_note": {"period": "daily"},
        "obsidian_execute_command": {"commandId": "app:reload"},
        "obsidian_move_note": note | {"destination": "m.md"},
        "obsidian_delete_note": {"path": "m.md"},
        "obsidian_sync_trigger": {},
        "obsidian_sync_conflicts": {},
        "obsidian_sync_resolve_conflict": {"path": "a.md", "resolution": "keep-both"},
        "skills_enable": {"skillId": "builtin_file_write", "enabled": True},
        "skills_execute": {"skillName": "file_write", "input": {"path": "a", "content": "b"}},
        "github_skills_search": {"query": "pdf"},
        "github_skills_scan": skill | {"content": "Words"},
        "github_skills_install": skill,
        "agent_skills_get": {"id": "omni-mcp"},
        "gamification_transfer": {"fromApiKeyId": OWNER.id, "toApiKeyId": "test", "amount": 1},
        "plugin_activate": {"name": "p"},
        **{name: {} for name in WITHOUT_ARGUMENTS.split()},
        **{f"plugin_{action}": {"name": "p"} for action in ("configure", "deactivate", "uninstall")},
    }.items():
        await call(name, **arguments)
