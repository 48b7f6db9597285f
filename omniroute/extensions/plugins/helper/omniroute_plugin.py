"""All that a Python plugin needs. OmniRoute puts this folder on a plugin's path."""

import json
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import Any

THREADS = 64


def serve(**hooks: Callable[[dict[str, Any]], object]) -> None:
    """Answers calls, each in a thread, until the daemon hangs up: `serve(onRequest=check)`."""
    channel, writing = os.fdopen(os.dup(1), "w"), Lock()
    os.dup2(2, 1)  # What a hook prints must not be taken for a message.

    def say(**message: object) -> None:
        line = json.dumps(message, allow_nan=False) + "\n"
        with writing:
            channel.write(line)
            channel.flush()

    def answer(call: dict[str, Any]) -> None:
        try:
            say(type="result", id=call["id"], result=hooks[call["hook"]](call["payload"]))
        except BaseException as error:
            say(type="result", id=call["id"], error=f"{type(error).__name__}: {error}")

    say(type="ready", hooks=list(hooks))
    with ThreadPoolExecutor(THREADS) as threads:
        for line in sys.stdin:
            threads.submit(answer, json.loads(line))
