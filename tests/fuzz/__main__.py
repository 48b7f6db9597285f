"""Fuzzes one target, or each in turn. The shortest input for each fault is kept in found/, where a test replays it."""

import random
import subprocess
import sys
import time
import traceback
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

SLOW_S = 1
"""Of CPU time, with the instrumentation, for an input of at most `MAX_BYTES`."""
MAX_BYTES = 32 << 10


def fuzz(name, seconds, corpus):
    with atheris.instrument_imports(include=["omniroute"]):
        from tests.fuzz.mutation import Mutator
        from tests.fuzz.targets import FOUND, TARGETS
    target, files = TARGETS[name], {}
    mutator = Mutator(target, lambda data: atheris.Mutate(data, MAX_BYTES))
    for number, seed in enumerate(target.inputs()):
        Path(corpus, str(number)).write_bytes(seed)

    def run(data):
        began = time.process_time()
        try:
            target.run(data)
            assert time.process_time() - began < SLOW_S, "slow"
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            fault = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
            if fault not in files:
                files[fault] = FOUND / f"{name}-{zlib.crc32(data):08x}"
                print(f"FOUND {files[fault].name}: {fault}: {str(error)[:200]!r}", flush=True)
            if not files[fault].exists() or len(data) < files[fault].stat().st_size:
                files[fault].write_bytes(data)

    options = {"max_total_time": seconds, "max_len": MAX_BYTES, "timeout": 20, "artifact_prefix": f"{FOUND}/{name}-"}
    atheris.Setup(
        [sys.argv[0], corpus, *(f"-{option}={value}" for option, value in options.items())],
        run,
        custom_mutator=lambda data, most, seed: mutator.mutate(data, random.Random(seed))[:most],
    )
    atheris.Fuzz()


def main(names="all", seconds="20", corpus=None):
    """libFuzzer ends its process, so each target gets one, which is told where the corpus is."""
    if corpus:
        return fuzz(names, seconds, corpus)
    from tests.fuzz.targets import TARGETS

    chosen, failed = list(TARGETS) if names == "all" else names.split(","), False
    if not TARGETS.keys() >= set(chosen) or not seconds.isdecimal():
        return f"Usage: python -m tests.fuzz [TARGET] [SECONDS], where TARGET is all or some of {','.join(TARGETS)}"
    for name in chosen:
        with TemporaryDirectory() as corpus:
            command = [sys.executable, "-m", "tests.fuzz", name, seconds, corpus]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        summary = done.stderr[-2000:] if done.returncode else done.stderr.rpartition("\nDone")[2].strip()
        print(f"{name}: {summary}\n{done.stdout}", end="", flush=True)
        failed |= bool(done.returncode or done.stdout)
    return failed


sys.exit(main(*sys.argv[1:]))
