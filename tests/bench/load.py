"""Load from `wrk`. One wrong reply voids the run, since errors are cheap to serve."""

import secrets
import subprocess
from pathlib import Path

from attrs import frozen

from .bodies import SLOT
from .http_client import request_head
from .results import expect

SCRIPT = Path(__file__).with_name("load.lua")


@frozen
class Load:
    replies: int
    median_ms: float
    duration_s: float


def apply_load(contender, workload, seconds, limit=0):
    """Run for `seconds`. With a `limit`, make exactly that many requests within them, and take no timings."""
    scratch = contender.scratch
    head, body = scratch.folder / "head", scratch.folder / "body"
    head.write_bytes(request_head("POST", workload.path, contender.port, workload.headers(contender)))
    body.write_bytes(workload.body(contender))
    options = "-t1", f"-c{workload.connections}", f"-d{seconds}s", "--timeout=60s", f"--script={SCRIPT}"
    arguments = head, body, SLOT, secrets.token_hex(4), str(limit), *workload.marks
    url = f"http://127.0.0.1:{contender.port}"
    wrk = scratch.spawn("wrk", *options, url, "--", *arguments, stdout=subprocess.PIPE, text=True)
    _, found, result = wrk.communicate()[0].partition("\nRESULT ")
    expect(found, f"wrk gave no result: {scratch.last_output()}")
    *numbers, example = result.split(" ", 4)
    right, wrong, median_us, duration_us = map(int, numbers)
    expect(not wrong, f"{wrong} of {right + wrong} replies were wrong; {example.strip()}")
    expect(right >= limit, f"only {right} of {limit} replies came in {seconds} s")
    return Load(right, median_us / 1e3, duration_us / 1e6)
