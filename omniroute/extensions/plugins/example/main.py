"""Blocks requests that mention a private term."""

import json
from typing import Any

from omniroute_plugin import serve


def on_request(request: dict[str, Any]) -> dict[str, Any] | None:
    text = _as_json(request["body"])
    terms = filter(None, map(str.strip, request["config"]["terms"].split(",")))
    if any(_as_json(term)[1:-1] in text for term in terms):
        return {"blocked": True, "response": "The request mentions a private term."}
    return None


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).casefold()


serve(onRequest=on_request)
