"""Tools for an Obsidian vault: its notes, its editor, and its sync with a second folder."""

from typing import Annotated, Any, Literal
from urllib.parse import quote

from msgspec import Meta

from omniroute.base import jsonio
from omniroute.context.notes.mirror import Resolution
from omniroute.context.notes.obsidian import MARKDOWN, Obsidian, Operation, Target, TargetType, vault_path
from omniroute.context.notes.sync import VaultSync
from omniroute.context.paths import segments
from omniroute.tools.declaration import Result, tool

_Text = Annotated[str, Meta(min_length=1)]
_reads = tool("read:obsidian", verbatim=True)
_changes = tool("write:obsidian", effect="changes", verbatim=True)


def _done(message: str) -> Result:
    return {"success": True, "message": message}


def _view(name: str) -> dict[str, str]:
    return {"accept": f"application/vnd.olrapi.{name}+json"}


@_reads
async def obsidian_check_status(obsidian: Obsidian) -> Result:
    """Report whether Obsidian answers and accepts the key, and its versions."""
    return await obsidian.relay("GET", "/")


@_reads
async def obsidian_search_simple(
    obsidian: Obsidian,
    *,
    query: Annotated[str, Meta(min_length=1, max_length=500)],
    context_length: Annotated[int, Meta(ge=20, le=500)] = 100,
) -> Result:
    """Search the text of the Obsidian vault."""
    fields = {"query": query, "contextLength": context_length}
    return await obsidian.relay("POST", "/search/simple/", query=fields, only_reads=True)


@_reads
async def obsidian_search_structured(obsidian: Obsidian, *, json_logic: dict[str, Any]) -> Result:
    """Find notes by JsonLogic over their path, content, tags, frontmatter and stat."""
    headers = {"content-type": "application/vnd.olrapi.jsonlogic+json"}
    return await obsidian.relay("POST", "/search/", headers, body=jsonio.encode(json_logic), only_reads=True)


@_reads
async def obsidian_read_note(
    obsidian: Obsidian, *, path: _Text, target_type: TargetType | None = None, target: str | None = None
) -> Result:
    """Read a note, or one part of it. A nested heading is written Top::Inner."""
    return await obsidian.read(path, Target.of(target_type, target))


@_reads
async def obsidian_list_vault(obsidian: Obsidian, *, path: str = "") -> Result:
    """List one folder of the vault."""
    folder = path.strip("/")
    return await obsidian.relay("GET", "/vault/" if folder in ("", ".") else f"/vault/{vault_path(folder)}/")


@_reads
async def obsidian_get_document_map(obsidian: Obsidian, *, path: _Text) -> Result:
    """List a note's headings, blocks and front-matter fields."""
    return await obsidian.relay("GET", f"/vault/{vault_path(path)}", _view("document-map"))


@_reads
async def obsidian_get_note_metadata(obsidian: Obsidian, *, path: _Text) -> Result:
    """Get a note with its tags, front matter, links and times."""
    return await obsidian.relay("GET", f"/vault/{vault_path(path)}", _view("note"))


@_reads
async def obsidian_get_active_file(obsidian: Obsidian) -> Result:
    """Read the note that is open in Obsidian."""
    return await obsidian.relay("GET", "/active/")


@_reads
async def obsidian_get_periodic_note(
    obsidian: Obsidian,
    *,
    period: Literal["daily", "weekly", "monthly", "quarterly", "yearly"],
    year: Annotated[int, Meta(ge=1, le=9999)] | None = None,
    month: Annotated[int, Meta(ge=1, le=12)] | None = None,
    day: Annotated[int, Meta(ge=1, le=31)] | None = None,
) -> Result:
    """Read the periodic note of today, or of a full date."""
    return await obsidian.periodic(period, (year, month, day))


@_reads
async def obsidian_get_tags(obsidian: Obsidian) -> Result:
    """List the vault's tags, with counts."""
    return await obsidian.relay("GET", "/tags/")


@_reads
async def obsidian_list_commands(obsidian: Obsidian) -> Result:
    """List the commands that obsidian_execute_command can run."""
    return await obsidian.relay("GET", "/commands/")


@_changes
async def obsidian_write_note(obsidian: Obsidian, *, path: _Text, content: _Text) -> Result:
    """Create a note, or replace its whole text."""
    await obsidian.call("PUT", f"/vault/{vault_path(path)}", MARKDOWN, body=content.encode())
    return _done(f"Wrote {path}.")


@tool("write:obsidian", effect="adds")
async def obsidian_append_note(
    obsidian: Obsidian, *, path: _Text, content: _Text, target_type: TargetType | None = None, target: str | None = None
) -> Result:
    """Add text at the end of a note, or of one part of it."""
    if part := Target.of(target_type, target):
        await obsidian.patch(path, "append", part, content, create=False)
    else:
        await obsidian.call("POST", f"/vault/{vault_path(path)}", MARKDOWN, body=content.encode())
    return _done(f"Added to {path}.")


@_changes
async def obsidian_patch_note(
    obsidian: Obsidian,
    *,
    path: _Text,
    operation: Operation,
    target_type: TargetType,
    target: _Text,
    content: _Text,
    create_target_if_missing: bool = False,
) -> Result:
    """Change one heading (Top::Inner), block or front-matter field of a note. A field's content may be JSON."""
    part = Target.of(target_type, target)
    assert part is not None
    return await obsidian.patch(path, operation, part, content, create=create_target_if_missing)


@_changes
async def obsidian_delete_note(obsidian: Obsidian, *, path: _Text) -> Result:
    """Delete a note."""
    await obsidian.call("DELETE", f"/vault/{vault_path(path)}")
    return _done(f"Deleted {path}.")


@_changes
async def obsidian_move_note(obsidian: Obsidian, *, path: _Text, destination: _Text) -> Result:
    """Move or rename a note, and update links to it. It never overwrites another."""
    place = vault_path(destination.removesuffix("/"), "destination") + "/" * destination.endswith("/")
    await obsidian.call("MOVE", f"/vault/{vault_path(path)}", {"destination": place})
    return _done(f"Moved {path} to {destination}.")


@_changes
async def obsidian_execute_command(obsidian: Obsidian, *, command_id: _Text) -> Result:
    """Run an Obsidian command. Its own outcome is not reported."""
    await obsidian.call("POST", f"/commands/{quote('/'.join(segments(command_id, 'commandId')), safe='')}/")
    return _done(f"Started {command_id}.")


@tool("write:obsidian", effect="adds")
async def obsidian_open_file(obsidian: Obsidian, *, path: _Text) -> Result:
    """Open a note in Obsidian, which creates it if need be."""
    await obsidian.call("POST", f"/open/{vault_path(path)}")
    return _done(f"Opened {path}.")


@_reads
async def obsidian_sync_status(sync: VaultSync) -> Result:
    """Report the last sync between the vault and its second folder."""
    return await sync.status()


@_changes
async def obsidian_sync_trigger(sync: VaultSync) -> Result:
    """Sync the vault with its second folder, both ways. What is replaced or deleted goes to a trash folder."""
    return {"success": True, **await sync.sync()}


@_reads
async def obsidian_sync_conflicts(sync: VaultSync) -> Result:
    """List the notes that were edited on both sides."""
    return {"conflicts": await sync.conflicts()}


@_changes
async def obsidian_sync_resolve_conflict(sync: VaultSync, *, path: _Text, resolution: Resolution) -> Result:
    """Settle a conflict: local takes the second folder's version (the conflict copy), remote keeps the vault's."""
    return {"success": True, "result": await sync.resolve(path, resolution)}


TOOLS = (
    *(obsidian_check_status, obsidian_search_simple, obsidian_search_structured, obsidian_read_note),
    *(obsidian_list_vault, obsidian_get_document_map, obsidian_get_note_metadata, obsidian_get_active_file),
    *(obsidian_get_periodic_note, obsidian_get_tags, obsidian_list_commands),
    *(obsidian_write_note, obsidian_append_note, obsidian_patch_note, obsidian_delete_note, obsidian_move_note),
    *(obsidian_execute_command, obsidian_open_file),
    *(obsidian_sync_status, obsidian_sync_trigger, obsidian_sync_conflicts, obsidian_sync_resolve_conflict),
)
