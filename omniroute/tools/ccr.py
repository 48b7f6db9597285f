"""Tools that park a text outside the prompt, and fetch it or parts of it back."""

from codecs import utf_8_decode
from typing import Annotated, Literal, TypeVar

import trio
from msgspec import Meta

from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.errors import Refusal, invalid, too_large
from omniroute.compression import ccr, excerpts
from omniroute.compression.ccr import Block, CcrStore
from omniroute.tools.declaration import Result, SoftFailure, bad_arguments, tool

T = TypeVar("T")
MAX_REPLY_BYTES = 256 << 10
Hash = Annotated[str, Meta(pattern="^[a-fA-F0-9]{24}$")]
Line = Annotated[int, Meta(ge=1)]
Mode = Literal["full", "head", "tail", "lines", "grep", "stats"]


def _metadata(block: Block) -> Result:
    return {
        "hash": block.hash,
        "bytes": len(block.content),
        "chars": block.chars,
        "lines": block.lines,
        "contentType": block.content_type,
        "source": block.source,
        "createdAt": block.created_ms,
        "lastAccessedAt": block.used_ms,
        "expiresAt": block.expires_ms,
        "retrievalCount": block.retrievals,
    }


def _describe(block: Block) -> Result:
    reference = {"hash": block.hash, "uri": f"ccr://{block.hash}", "marker": block.marker}
    return {"reference": reference, "metadata": _metadata(block)}


@tool("write:compression", effect="adds", phase=2)
async def omniroute_ccr_store(
    store: CcrStore,
    caller: Caller,
    *,
    content: Annotated[str, Meta(min_length=1)],
    content_type: Annotated[str, Meta(min_length=1, max_length=128)] = "text/plain",
    ttl_seconds: Annotated[int, Meta(ge=60, le=ccr.MAX_TTL_S)] = ccr.DEFAULT_TTL_S,
) -> Result:
    """Keep a text of up to 2 MiB in memory, out of the prompt, and get a hash to retrieve it by. A restart drops it."""
    block = await store.store(caller.id, content, content_type=content_type, source="mcp", ttl_s=ttl_seconds)
    if block is None:
        raise bad_arguments(omniroute_ccr_store, too_large("content", ccr.MAX_BLOCK_BYTES))
    return {"stored": True, **_describe(block)}


@tool("read:compression", phase=2, verbatim=True)
async def omniroute_ccr_retrieve(
    store: CcrStore,
    caller: Caller,
    *,
    hash: Hash,
    mode: Mode = "full",
    n: Annotated[int, Meta(ge=1, le=10_000)] | None = None,
    start: Line | None = None,
    end: Line | None = None,
    pattern: Annotated[str, Meta(max_length=512)] | None = None,
    unique: bool = False,
    offset: Annotated[int, Meta(ge=0, description="A cut reply's nextOffset")] = 0,
) -> Result:
    """Fetch the text behind a [CCR retrieve hash=…] marker: full (to 256 KiB), head or tail (n lines), lines (start
    to end, from 1), grep (pattern) or stats."""
    block = await store.retrieve(caller.id, hash.lower())
    if block is None:
        message = "No block has this hash. It may have expired, or gone with a restart."
        return SoftFailure("NOT_FOUND", found=False, error=message)
    found: Result = {"found": True, "metadata": _metadata(block)}
    content = block.content
    try:
        match mode:
            case "full" if len(content) > MAX_REPLY_BYTES:
                return {**found, "tooLargeForFull": True, "suggestedModes": ["head", "tail", "lines", "grep", "stats"]}
            case "stats":
                content = jsonio.encode({"lines": block.lines, "chars": block.chars, "bytes": len(content)})
            case "head":
                content = excerpts.head(content, _given("n", n))
            case "tail":
                content = excerpts.tail(content, _given("n", n))
            case "lines":
                content = excerpts.line_range(content, _given("start", start), _given("end", end))
            case "grep":
                wanted = _given("pattern", pattern or None)
                lines, more = await trio.to_thread.run_sync(excerpts.grep, content, wanted, abandon_on_cancel=True)
                if unique:
                    first_seen = {line: number for number, line in reversed(lines.items())}
                    lines = {number: lines[number] for number in sorted(first_seen.values())}
                content = b"\n".join(lines.values())
                found |= {"lineNumbers": list(lines), "moreMatches": more}
    except Refusal as refusal:
        return SoftFailure("INVALID_QUERY", **found, error=refusal.message)
    text, used = utf_8_decode(content[offset : offset + MAX_REPLY_BYTES], "replace", False)
    cut = {"truncated": True, "nextOffset": offset + used} if offset + used < len(content) else {}
    return {**found, "content": text, **cut}


def _given(name: str, value: T | None) -> T:
    if value is None:
        raise invalid(name, "is required in this mode")
    return value


@tool("read:compression", phase=2)
async def omniroute_ccr_inspect(store: CcrStore, caller: Caller, *, hash: Hash) -> Result:
    """Describe a stored CCR block without its text."""
    block = await store.inspect(caller.id, hash.lower())
    return {"found": True, **_describe(block)} if block else SoftFailure("NOT_FOUND", found=False)


@tool("read:compression", phase=2)
async def omniroute_ccr_list(
    store: CcrStore,
    caller: Caller,
    *,
    offset: Annotated[int, Meta(ge=0)] = 0,
    limit: Annotated[int, Meta(ge=1, le=100)] = 25,
) -> Result:
    """List your CCR blocks, most recently used first."""
    blocks = list(reversed((await store.holding(caller.id)).blocks.values()))
    entries = [_describe(block) for block in blocks[offset : offset + limit]]
    more = offset + limit < len(blocks)
    return {"entries": entries, "total": len(blocks), "offset": offset, "limit": limit, "hasMore": more}


@tool("write:compression", effect="changes", phase=2)
async def omniroute_ccr_delete(store: CcrStore, caller: Caller, *, hash: Hash) -> Result:
    """Delete one of your CCR blocks."""
    return {"deleted": await store.delete(caller.id, hash.lower())}


@tool("read:compression", phase=2)
async def omniroute_ccr_stats(store: CcrStore, caller: Caller) -> Result:
    """Count your CCR blocks, bytes and evictions, beside the store's limits."""
    own = await store.holding(caller.id)
    return {
        "entries": len(own.blocks),
        "bytes": own.size_bytes,
        "storage": "memory",
        "limits": {
            "maxEntries": ccr.MAX_BLOCKS,
            "maxBlockBytes": ccr.MAX_BLOCK_BYTES,
            "maxPrincipalBytes": ccr.MAX_CALLER_BYTES,
            "maxGlobalBytes": ccr.MAX_TOTAL_BYTES,
            "defaultTtlSeconds": ccr.DEFAULT_TTL_S,
            "maxTtlSeconds": ccr.MAX_TTL_S,
            "maxMcpFullBytes": MAX_REPLY_BYTES,
        },
        "lifecycle": {
            "expiredEvictions": own.losses["expired"],
            "capacityEvictions": own.losses["capacity"],
            "rejectedStores": own.losses["rejected"],
        },
    }


TOOLS = (
    omniroute_ccr_store,
    omniroute_ccr_retrieve,
    omniroute_ccr_inspect,
    omniroute_ccr_list,
    omniroute_ccr_delete,
    omniroute_ccr_stats,
)
