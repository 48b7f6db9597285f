"""Reads from a provider's 400 what it would accept instead. No table of quirks can know every model."""

import re

from attrs import evolve

from omniroute.wire.target import Draft, Target

_SIGNATURE = re.compile(
    r"signature|encrypted[ _]content|`(redacted_)?thinking`( or `redacted_thinking`)? blocks?|expected `thinking`"
    r"|'reasoning' item|of type 'reasoning'|item with id 'rs_"
)
_UNSUPPORTED = re.compile(r"unsupported|not support|unknown|unrecognized|not permitted|not allowed|deprecated|no such")
_OUTPUT_LIMIT = re.compile(r"max_?(completion_|output_?)?tokens|in the completion")
_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|(prompt|input) (is )?too long|input token count|too many input tokens"
    r"|context limit|model token limit"
)
_WINDOW = re.compile(r"(?:context (?:length|window|size)(?: is| of)?|token limit:?| >) \(?([0-9]{3,9})")
_NEEDED = re.compile(r"requested:?(?: about| a total of)? ([0-9]{1,9})|([0-9]{1,9})(?: \+ [0-9]| input tokens)")
_OPTIONAL = (
    *("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty", "stream_options", "store"),
    *("reasoning_effort", "reasoning", "include", "thinking", "context_management", "verbosity", "parallel_tool_calls"),
    *("prompt_cache_key", "user", "metadata", "client_metadata"),
)
"""Fields without which the answer is still the one asked for."""
_LEAST_OUTPUT_LIMIT = 256


def is_overflow(message: str) -> bool:
    return bool(_OVERFLOW.search(message.lower()))


def remedy(message: str, target: Target, sent: Draft) -> Target | None:
    """The target as it should have been described, if the message tells."""
    said, quirks = message[:4000].lower(), target.quirks
    refused = bool(_UNSUPPORTED.search(said))
    if "reasoning_content" in said:
        quirks = evolve(quirks, needs_reasoning=not refused, plain_messages=refused)
    elif _SIGNATURE.search(said):
        quirks = evolve(quirks, signatures=False)
    elif refused and "max_completion_tokens" in said:
        other = "max_completion_tokens" if "max_tokens" in sent.fields else "max_tokens"
        quirks = evolve(quirks, limit_field=other)  # type: ignore[arg-type]
    elif sent.output_limit and (window := _WINDOW.search(said)) and (needed := _NEEDED.search(said)):
        room = int(window[1]) - (int(needed[1]) - sent.output_limit if needed[1] else int(needed[2]))
        return evolve(target, max_output_tokens=room) if _LEAST_OUTPUT_LIMIT <= room < sent.output_limit else None
    elif sent.output_limit and _OUTPUT_LIMIT.search(said) and not is_overflow(said):
        numbers = [int(digits) for digits in re.findall(r"(?<![\w.-])[0-9]{3,9}(?![\w-])", said)]
        cap = max((number for number in numbers if _LEAST_OUTPUT_LIMIT <= number < sent.output_limit), default=None)
        return evolve(target, max_output_tokens=cap) if cap else None
    elif target.kind == "anthropic" and refused and "adaptive" in said:
        quirks = evolve(quirks, thinking="adaptive" if "type.enabled" in said else "budget")
    elif target.kind == "anthropic" and "role" in said and "system" in said:
        quirks = evolve(quirks, system_turns=False)
    elif refused:
        named = [name for name in _OPTIONAL if name in sent.fields and re.search(rf"\b{name}\b", said)]
        if re.search(r"thinking|reasoning", said) and not named:
            quirks = evolve(quirks, thinking="none")
        quirks = evolve(quirks, drop=(*quirks.drop, *named))
    return None if quirks == target.quirks else evolve(target, quirks=quirks)
