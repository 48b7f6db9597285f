"""Sound inputs to start from, made by the other tests' builders."""

import ast
import json
from pathlib import Path

from omniroute.wire.sse import SseParser
from tests.support import outputs
from tests.support.codecs import CALLERS, KINDS, translated
from tests.support.guardrail_cases import CASES
from tests.support.vendors import RENDER, Says

SCHEMAS = [
    {"type": "object", "properties": {"a": {"type": ["string", "null"], "enum": ["x"]}}, "required": ["a"]},
    {"$ref": "#/$defs/n", "$defs": {"n": {"properties": {"next": {"items": {"$ref": "#/$defs/n"}}}}}},
    {"oneOf": [{"properties": {"op": {"const": op}}, "required": ["op"]} for op in "ab"], "allOf": [{"minimum": 1}]},
]
SAYINGS = [Says("Hi bob@corp.io", [("a", "f", {"n": 1}), ("b", "g", {})], "Hm"), Says("Half", stop="length")]


def texts_in(test_file):
    tree = ast.parse((Path(__file__).parents[1] / test_file).read_bytes())
    found = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return sorted({text for text in found if len(text) > 12})


def requests():
    call = {"id": "a", "type": "function", "function": {"name": "f.x", "arguments": '{"n":1}'}}
    media = [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "YSxi"}},
    ]
    history = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}, *media]},
        {"role": "assistant", "content": "So", "reasoning_content": "Hm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "Done"},
    ]
    tools = [{"type": "function", "function": {"name": "f.x", "parameters": SCHEMAS[0]}}]
    wanted = {"type": "json_schema", "json_schema": {"name": "o", "schema": SCHEMAS[0]}}
    bodies = [
        {"messages": history, "tools": tools, "tool_choice": {"type": "function", "function": {"name": "f.x"}}},
        {"messages": history[:2], "reasoning_effort": "low", "max_tokens": 9000, "stream": True, "stop": ["x"]},
        {"messages": [{"role": "user", "content": "Hi"}], "response_format": wanted, "temperature": 1, "top_p": 1},
    ]
    seeds = [[format, translated("openai", format, body)] for format in CALLERS for body in bodies]
    for format, turns in (("anthropic", "messages"), ("responses", "input")):
        said = json.loads(b"".join(RENDER[format](SAYINGS[0], False)))
        spoken = said.get("output") or [{"role": "assistant", "content": said["content"]}]
        seeds.append([format, {"model": "m", turns: [{"role": "user", "content": "Hi"}, *spoken]}])
    return [*seeds, ["embeddings", {"model": "m", "input": ["a"], "dimensions": 2}]]


def streams():
    return [b"".join(RENDER[kind](SAYINGS[0], True)).decode() for kind in KINDS] + [": a\r\nid: 1\rdata: a\rdata:\r\r{"]


def replies():
    """A list stands for a stream of its items."""
    seeds = [["openai", [{"error": {"message": "No", "code": 429}}]]]
    for kind in KINDS:
        for says in SAYINGS:
            frames = SseParser().feed(b"".join(RENDER[kind](says, True)))
            seeds.append([kind, ["data: [DONE]\n\n" if data == b"[DONE]" else json.loads(data) for _, data in frames]])
            seeds.append([kind, json.loads(b"".join(RENDER[kind](says, False)))])
    return seeds


def vectors():
    return [{"embeddings": [{"values": [0.5, 1]}]}, {"data": [{"embedding": [1]}], "usage": {"prompt_tokens": 1}}]


def errors():
    quota = {f"x-ratelimit-{word}-tokens": "9" for word in ("limit", "remaining")}
    hints = [{"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, {"retry-after": "2", "retry-after-ms": "1.5"}]
    hints += [quota | {"x-ratelimit-reset-tokens": reset} for reset in ("1m2.5s", "17", "2027-01-01T00:00:00Z")]
    error = {"code": 429, "type": "rate_limit_error", "details": [{"retryDelay": "3s"}]}
    messages = [text for text in texts_in("wire/test_bent_replies.py") if "token" in text]
    return [[headers, {"error": error | {"message": message}}] for headers in hints for message in messages]


def tool_outputs():
    commands = "pytest -v,git diff,git status,ls -l,tree,grep -n a,go test -json,cargo build,eslint .,curl a,make,tsc"
    texts = [outputs.PYTEST, outputs.LOG, json.dumps(outputs.ROWS[:70]), *texts_in("compression/test_engines.py")]
    commands = commands.split(",")
    return [[commands[number % len(commands)], text] for number, text in enumerate(texts)]


def prose():
    return [text for text in texts_in("compression/test_engines.py") if " the " in text]


def trees():
    return [outputs.TREE, json.dumps({"page": outputs.TREE})]


def filters():
    rules = {"dropPatterns": ["^tick"], "replace": [{"pattern": "v(\\d+)", "replacement": "$1"}], "maxLines": 2}
    rules |= {"matchOutput": [{"pattern": "ok", "message": "Fine", "unless": "v"}], "collapsePatterns": ["a"]}
    own = {"id": "ship", "match": {"commands": ["^ship"]}, "rules": rules, "preserve": {"errorPatterns": ["x"]}}
    own["tests"] = [{"command": "ship", "input": "tick\nv1", "expected": "1"}]
    return [[file, "tick\nv1\na\na\nok"] for file in (own, *texts_in("compression/test_filters.py"))]


def personal_data():
    return [case["text"] for case in CASES["tuning"]]


def jsonc():
    return ['// a\n{\r\n "env": {"A": "1", /* b */ "B": [1, {}],},\n "x": null\n}', '{"x": 1, "env": {}}', "/**/"]


def toml():
    return ['# a\nx = 1\n[env]\nA = "1" # b\n[[list]]\nn = """\r\n"""\n', "env.B = 1\nx = 1.5\n", "env = { A = 2 }"]


def prices():
    entry = {"litellm_provider": "x", "mode": "chat", "input_cost_per_token": 1e-6, "max_input_tokens": 9}
    tiers = [{"range": [0, 9], "output_cost_per_token": 1e-6}]
    more = {"input_cost_per_token_above_200k_tokens": 2e-6, "tiered_pricing": tiers, "supports_vision": True}
    return [{"m": entry, "x/n": entry | more, "o": {"alias_of": "m"}}]


def proxies():
    return ["# a\r\n192.0.2.1:80\nsocks5h://user:word@[2001:db8::1]:1080\nhttps://proxy.test:443/"]


def times():
    return ["30d", "12 hours ago", "min", "14:30", "2027-01-04", "2027-01-04T10:00:00.5+02:00", "2027-W01-1"]
