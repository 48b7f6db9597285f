"""Tools that set compression up, report on it, and draft filters."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from omniroute.access.callers import Caller
from omniroute.compression import caveman
from omniroute.compression.options import Mode, Values
from omniroute.compression.rtk import engine as rtk
from omniroute.compression.samples import Samples
from omniroute.compression.savings import Savings, Since
from omniroute.compression.settings import CompressionSettings, describe
from omniroute.gateway.cache import ResponseCache
from omniroute.tools.declaration import Result, tool
from omniroute.tools.toolbox import Client, Toolbox
from omniroute.wire.prompt import given

Limit = Annotated[int, Meta(ge=1, le=2000)]


def _brief(values: Values) -> Result:
    return {
        "enabled": values.enabled,
        "strategy": values.default_mode,
        "autoTriggerMode": values.auto_trigger_mode,
        "maxTokens": values.auto_trigger_tokens,
        "targetRatio": values.target_ratio,
        "preserveSystemPrompt": values.preserve_system_prompt,
        "mcpDescriptionCompressionEnabled": values.mcp_description_compression_enabled,
    }


async def _summary(savings: Savings, toolbox: Toolbox, client: Client, since: Since) -> Result:
    estimate = toolbox.brevity.estimate(toolbox.listed_for(client), client.profile)
    return {**await savings.summary(since, client.caller), "mcpDescriptionCompression": estimate}


@tool("read:compression", phase=2)
async def omniroute_compression_status(
    settings: CompressionSettings, savings: Savings, cache: ResponseCache, toolbox: Toolbox, client: Client
) -> Result:
    """Report the compression settings and all-time savings. Saved tokens are estimates."""
    values, found, counts = (
        settings.state.values,
        await _summary(savings, toolbox, client, "all"),
        cache.counts(client.caller),
    )
    del found["last24h"]
    asked, filters = counts["hits"] + counts["misses"], settings.refresh()
    return {
        "enabled": values.enabled,
        "strategy": values.default_mode,
        "settings": _brief(values),
        "analytics": {
            **found,
            "tokensSaved": found["totalTokensSaved"],
            "avgCompressionRatio": found["avgSavingsPct"],
            "requestsWithReceipts": found["realUsage"]["requestsWithReceipts"],
        },
        "cacheStats": {
            **{name: counts[name] for name in ("hits", "misses", "tokensSaved")},
            "hitRate": f"{counts['hits'] / asked:.2%}",
        }
        if asked
        else None,
        "customFilters": [each.id for each in filters],
        "filterProblems": settings.filter_problems if client.caller.sees_everyone else len(settings.filter_problems),
    }


@tool("write:compression", effect="changes", phase=2, audit_facts=lambda result: dict(result["updated"]))
async def omniroute_compression_configure(
    settings: CompressionSettings,
    caller: Caller,
    *,
    enabled: bool | None = None,
    strategy: Mode | None = None,
    auto_trigger_mode: Mode | None = None,
    max_tokens: Annotated[int, Meta(ge=0, description="History beyond it gets autoTriggerMode")] | None = None,
    target_ratio: float | None = None,
    preserve_system_prompt: bool | None = None,
    mcp_description_compression_enabled: bool | None = None,
) -> Result:
    """Change the compression settings that are given."""
    changes = given(
        enabled=enabled,
        defaultMode=strategy,
        autoTriggerMode=auto_trigger_mode,
        autoTriggerTokens=max_tokens,
        targetRatio=target_ratio,
        preserveSystemPrompt=preserve_system_prompt,
        mcpDescriptionCompressionEnabled=mcp_description_compression_enabled,
    )
    values = await settings.update(changes | ({"compressionComboId": None} if strategy else {}), caller)
    return {"success": True, "updated": changes, "settings": _brief(values)}


@tool(
    "write:compression",
    effect="changes",
    phase=2,
    audit_facts=lambda result: {name: result["settings"][name] for name in ("enabled", "defaultMode")},
)
async def omniroute_set_compression_engine(
    settings: CompressionSettings,
    caller: Caller,
    *,
    engine: Literal["off", "caveman", "rtk", "stacked"] | None = None,
    caveman_intensity: caveman.Intensity | None = None,
    rtk_intensity: rtk.Intensity | None = None,
    output_mode: Annotated[bool, Meta(description="Ask models for terse replies")] | None = None,
) -> Result:
    """Switch compression on with an engine: rtk for tool output, caveman for prose, or both stacked."""
    levels = given(rtk=rtk_intensity, caveman=caveman_intensity)
    steps = [
        given(engine=step.engine, intensity=levels.get(step.engine, step.intensity))
        for step in settings.state.values.stacked_pipeline
    ]
    changes = {
        "enabled": engine != "off",
        **(
            {"defaultMode": "standard" if engine == "caveman" else engine, "compressionComboId": None} if engine else {}
        ),
        **{f"{name}Config": {"intensity": level} for name, level in levels.items()},
        "stackedPipeline": steps,
        "cavemanOutputMode": given(enabled=output_mode),
    }
    return {"success": True, "settings": describe(await settings.update(changes, caller))}


@tool("read:compression", phase=2)
async def omniroute_list_compression_combos(settings: CompressionSettings) -> Result:
    """List the named compression pipelines."""
    return {"combos": list(map(msgspec.to_builtins, settings.state.pipelines))}


@tool("read:compression", phase=2)
async def omniroute_compression_combo_stats(
    savings: Savings, toolbox: Toolbox, client: Client, *, combo_id: str | None = None, since: Since = "all"
) -> Result:
    """Report the savings by mode, engine, pipeline, provider and hour."""
    found = await _summary(savings, toolbox, client, since)
    if combo_id is None:
        return found
    return {
        "comboId": combo_id,
        "summary": found,
        "combo": found["byCompressionCombo"].get(combo_id, {"count": 0, "tokensSaved": 0}),
    }


@tool("read:compression")
async def omniroute_rtk_discover(samples: Samples, caller: Caller, *, limit: Limit = 500) -> Result:
    """List the lines that recur in sampled command output, as regexes. Sampling is off by default."""
    return await samples.discover(caller, limit)


@tool("read:compression")
async def omniroute_rtk_learn(
    samples: Samples, caller: Caller, *, command: Annotated[str, Meta(min_length=1, max_length=500)], limit: Limit = 500
) -> Result:
    """Draft an output filter from a command's samples. Nothing is saved."""
    return await samples.learn(caller, command, limit)


TOOLS = (
    omniroute_compression_status,
    omniroute_compression_configure,
    omniroute_set_compression_engine,
    omniroute_list_compression_combos,
    omniroute_compression_combo_stats,
    omniroute_rtk_discover,
    omniroute_rtk_learn,
)
