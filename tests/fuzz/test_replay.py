"""The fuzzers' targets, without a fuzzer: on their seeds, and on every input that once showed a fault."""

import pytest

from tests.fuzz.targets import FOUND, TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_pass(name):
    inputs = TARGETS[name].inputs()
    assert inputs and all(map(TARGETS[name].run, inputs))


@pytest.mark.parametrize("file", sorted(FOUND.iterdir()), ids=lambda file: file.name)
def test_a_fault_that_was_found_stays_mended(file):
    assert TARGETS[file.name.partition("-")[0]].run(file.read_bytes())
