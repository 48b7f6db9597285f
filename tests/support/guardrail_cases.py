"""The model-labelled texts on which the guardrails are measured."""

import json
from collections import Counter
from pathlib import Path

from omniroute.gateway.guardrails import injection, pii

CASES = json.loads((Path(__file__).parents[1] / "data/guardrail_cases.json").read_bytes())


def score(cases):
    """Each as a count and a total: values masked, clean texts masked, injections found, clean texts flagged."""
    clean = [case["text"] for case in cases if case.keys() == {"text"}]
    outcomes = (
        [value not in pii.mask(case["text"], Counter()) for case in cases for value in case.get("pii", ())],
        [pii.mask(text, Counter()) != text for text in clean],
        [bool(injection.classes_in(case["text"])) for case in cases if "injection" in case],
        [bool(injection.classes_in(text)) for text in clean],
    )
    return [(sum(each), len(each)) for each in outcomes]
