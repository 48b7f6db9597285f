"""All that a Python plugin needs. OmniRoute puts this folder on a plugin's path."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any


def serve(**hooks: Callable[[dict[str, Any]], object]) -> None:
    """Answers calls until the daemon hangs up: `serve(onRequest=check)`."""
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a hook prints must not be taken for a message.
    print(json.dumps({"type": "ready", "hooks": list(hooks)}), file=channel, flush=True)
    for line in sys.stdin:
        call = json.loads(line)
        reply = {"type": "result", "id": call["id"]}
        try:
            text = json.dumps(reply | {"result": hooks[call["hook"]](call["payload"])}, allow_nan=False)
        except Exception as error:
            text = json.dumps(reply | {"error": f"{type(error).__name__}: {error}"})
        print(text, file=channel, flush=True)
