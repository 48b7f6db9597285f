"""The names of fields and types that the formats define. Any other is a caller's own text, and is never logged."""

import re

_FIELDS = """
    audio background cache_control container context_management conversation dimensions frequency_penalty function_call
    functions inference_geo logit_bias logprobs max_tool_calls mcp_servers min_p modalities moderation n output_config
    output_format parallel_tool_calls prediction presence_penalty previous_response_id prompt prompt_cache_key
    prompt_cache_options prompt_cache_retention reasoning reasoning_effort repetition_penalty response_format
    safety_identifier seed service_tier speed stop stop_sequences system temperature text thinking top_k top_logprobs
    top_p truncation verbosity web_search_options
"""
_TYPES = """
    advisor advisor_tool_result apply_patch apply_patch_call bash bash_code_execution_tool_result code_execution
    code_execution_tool_result code_interpreter compaction computer computer_call computer_use_preview container_upload
    custom document file file_search function image image_generation image_generation_call image_url input_audio
    item_reference local_shell local_shell_call mcp mcp_approval_request mcp_approval_response mcp_call mcp_tool_result
    mcp_tool_use memory redacted_thinking server_tool_use shell shell_call text_editor
    text_editor_code_execution_tool_result tool_search tool_search_tool_bm25 tool_search_tool_regex
    tool_search_tool_result video_url web_fetch web_fetch_tool_result web_search web_search_preview
    web_search_tool_result
"""
_KNOWN = frozenset(f"{_FIELDS} {_TYPES}".split())
_VERSION = re.compile(r"_20[0-9]{2}_?[0-9]{2}_?[0-9]{2}\Z")


def known(name: str | None, otherwise: str = "unknown") -> str:
    return name if name and _VERSION.sub("", name) in _KNOWN else otherwise
