"""Workloads on compression. The first reads the samples in the folder that CORPUS names, or else a few of ours."""

import json
import os
from functools import partial
from pathlib import Path

import trio

from omniroute.access.callers import OWNER
from omniroute.compression.compressor import Compressor
from omniroute.compression.recipe import Recipe
from omniroute.compression.samples import Samples
from omniroute.compression.settings import Choice
from omniroute.wire.inbound import FIELDS, Inbound
from tests.support import outputs

from .history_workloads import median_ms
from .results import Result, expect

SIZES = ("samples", "ten times as long")
HISTORY_PARTS = ("first time", "repeated")
OWN = [
    (outputs.PYTEST, "pytest"),
    (outputs.LOG, "docker logs a"),
    (outputs.TREE, None),
    (json.dumps(outputs.ROWS), "curl a"),
]


def samples():
    """A folder has an index.json that lists each `file` and its `command`."""
    if not (folder := os.environ.get("CORPUS")):
        return OWN
    index = json.loads(Path(folder, "index.json").read_text())
    return [(Path(folder, each["file"]).read_bytes().decode(), each["command"]) for each in index]


def longer(text):
    return json.dumps([json.loads(text)] * 10, indent=2) if text.startswith(("{\n", "[\n", '[{"')) else text * 10


def throughput(_):
    recipe, found = Recipe.of_mode("rtk"), []
    for texts in (samples(), [(longer(text), command) for text, command in samples()]):
        taken_ms = median_ms(lambda texts=texts: [recipe.tool_output(*each) for each in texts], 15)
        found.append(Result(sum(len(text.encode()) for text, _ in texts) / taken_ms / 1000))
    return found


def history(_):
    """The gateway's whole compression step, on 290 KB of tool exchanges."""
    messages, texts = [], samples()
    while len(body := json.dumps({"model": "c", "messages": messages})) < 290_000:
        (text, command), id = texts[len(messages) // 2 % len(texts)], f"t{len(messages)}"
        call = {"id": id, "function": {"name": "Bash", "arguments": json.dumps({"command": command})}}
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": id, "content": text}]
    request, choice = Inbound.of("openai", FIELDS.decode(body)), Choice(Recipe.of_mode("stacked"), "default")

    async def run():
        compress = partial(Compressor(None, None, Samples(None, None), None).compress, request, choice, OWNER)
        first, *repeats = [await compress() for _ in range(201)]
        expect(first.saved_bytes.total() > 100_000, "little was saved")
        return [Result(first.duration_us / 1000), Result(sorted(each.duration_us for each in repeats)[100] / 1000)]

    return trio.run(run)
