"""Secrets and content go in by every door, and may come out only where this file says."""

import logging
from base64 import b64encode

import trio

from tests.leaks.doors import Doors
from tests.leaks.markers import Markers, secret_markers
from tests.support.dashboard import PAGES, Visitor
from tests.support.every_tool import set_the_stage

KEPT = {
    "file owner.token": {"owner token"},
    "file memories.db": {"memory_add"},
    "file omniroute.db": {"cloud prompt", "reason"},  # In the erasable side table: `log tail` shows neither.
    "/api/gamification/ledger": {"reason"},
    "reply of omniroute_memory_search": {"memory_add"},
    "reply of omniroute_ccr_retrieve": {"tool argument"},
    "reply of obsidian_read_note": {"obsidian"},
    "reply of refused form": {"key by form"},  # In its password field, so that it need not be typed again.
}
"""By the start of a place's name, the markers that belong there. No other may be anywhere.

Names are not content: a model that a provider is asked for, and a combo that is created, are in the log."""
ANSWERS = {"reply", "outside error", "outside code", "outside header"}
"""What a reply may hold besides what its own request did."""
READS = "status settings providers keys cli/tokens usage changes mcp/audit?limit=500 mcp/sessions requests"
READS += " settings/sources plugins approvals guardrails/violations context/analytics models gamification/ledger"


async def places(daemon, shell, visitor, request_ids):
    found = {}

    async def command(*arguments, **options):
        found[" ".join(arguments[:2])] = (await shell.run(*arguments, **options)).encode()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(command, "log", "tail", "--json", "-n", "100000")
        nursery.start_soon(command, "config", "export")
        nursery.start_soon(command, "doctor")
        for path in ("/metrics", *(f"/api/{each}" for each in READS.split())):
            found[path] = (await daemon.http.get(path)).raise_for_status().content
        for page in (
            *PAGES,
            "/providers/proxied",
            "/providers/openai",
            "/sources/notion",
            f"/requests/{request_ids[2]}",
        ):
            found[f"page {page}"] = (await visitor.get(page)).content
        found["explanations"] = b"".join([(await daemon.http.get(f"/api/requests/{id}")).content for id in request_ids])
    files = (file for file in daemon.folder.root.rglob("*") if file.is_file())
    return found | {f"file {file.relative_to(daemon.folder.root)}": file.read_bytes() for file in files}


async def test_markers_come_out_only_where_they_belong(daemon, shell, tmp_path, caplog):
    for logger in ("omniroute", "actors", "eventlog"):
        caplog.set_level(logging.DEBUG, logger)
    await daemon.restart(environ={"HOME": str(tmp_path)})
    secret, content, name = secret_markers(), Markers(), Markers()
    doors, visitor = Doors(daemon, shell, tmp_path, secret, content, name), await Visitor(daemon).sign_in()
    site = await set_the_stage(daemon, tmp_path)
    await doors.gateway()
    await doors.proxy()
    await doors.tools(site)
    await doors.extensions()
    await doors.management(visitor)
    seen = await places(daemon, shell, visitor, doors.request_ids)
    await daemon.stop()
    seen["logs"] = caplog.text.encode()

    found = {place: secret.found_in(data) | content.found_in(data) for place, data in seen.items()}
    for door, sent, reply in doors.replies:
        strays = secret.found_in(reply) | content.found_in(reply) - content.found_in(sent) - ANSWERS
        found.setdefault(f"reply of {door}", set()).update(strays)
    by_start = {}
    for place, markers in found.items():
        if markers:
            start = next((start for start in KEPT if place.startswith(start)), place)
            by_start.setdefault(start, set()).update(markers)
    assert by_start == KEPT
    assert name.found_in(seen["log tail"]) == name.keys() and b"attempt ended" in seen["logs"]


def test_the_search_sees_through_encodings():
    secret = secret_markers()
    key = secret["key"].encode()
    for data in (key.upper(), key.replace(b"/", b"%2F"), *(b64encode(b"u" * lead + key) for lead in range(3))):
        assert secret.found_in(data) == {"key"}
