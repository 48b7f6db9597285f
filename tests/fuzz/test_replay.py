"""The fuzzers' targets, without a fuzzer: on their seeds, and on every input that once showed a fault."""

import pytest

from tests.fuzz.targets import FOUND, TARGETS
from tests.support.codecs import relayed
from tests.support.vendors import RENDER, Says


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_pass(name):
    inputs = TARGETS[name].inputs()
    assert inputs and all(map(TARGETS[name].run, inputs))


@pytest.mark.parametrize("file", sorted(FOUND.iterdir()), ids=lambda file: file.name)
def test_a_fault_that_was_found_stays_mended(file):
    assert TARGETS[file.name.partition("-")[0]].run(file.read_bytes())


@pytest.mark.parametrize(("arguments", "status"), [({"n": 1}, "completed"), ({}, "incomplete")])
def test_a_call_at_the_output_limit_ends_alike_however_it_arrives(arguments, status):
    events = RENDER["anthropic"](Says(calls=[("a", "f", arguments)], stop="length"), True)
    events = [each for each in events if arguments or b"input_json_delta" not in each]
    apart, together = (relayed("responses", "anthropic", each, stream=True) for each in (events, [b"".join(events)]))
    assert apart[0] == together[0] and f'"call_id":"a","status":"{status}"'.encode() in apart[0]
