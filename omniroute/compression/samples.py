"""Samples of command output, kept on disk only if the owner asks, and the filters that can be learned from them."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import trio
from attrs import frozen

from omniroute.access.callers import Caller
from omniroute.access.vault import Vault
from omniroute.base import jsonio
from omniroute.base.folder import write_private
from omniroute.compression.failures import failing
from omniroute.compression.options import RtkConfig
from omniroute.compression.rtk import folds

logger = logging.getLogger(__name__)

MAX_SAMPLES = 2000
MAX_TOTAL_BYTES = 32 << 20
MOST_SHAPES = 100
LONGEST_LINE = 200
_SECRETS = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*+|(?<=://)[^\s/@:]{1,200}+:[^\s/@]{1,200}+(?=@)"
    r"|(?i:bearer|basic) [\w.~+/=-]{8,}+"
    r"|\b(?:sk-|gh[pousr]_|github_pat_|xox\w-|AKIA|AIza|eyJ|oma_live_|glpat-|npm_)[\w.-]{12,}+"
    r"""|(?i:secret|token|password|passwd|api[_-]?key|private[_-]?key|credential)\w{0,30}+"""
    r"""["']?+(?: *+[=:] *+|(?<=password) )(?:"[^"\n]*+"|'[^'\n]*+'|\S++)"""
)
_NUMBER = re.compile(r"\b[0-9a-f]{7,}+\b|\d++(?:\.\d++)*+")
_SUMMARY = re.compile(
    r"\b(?:passed|passing|total|done|finished|completed?|success\w*+|built|added|removed|changed|created|deleted)\b",
    re.IGNORECASE,
)


@frozen
class Samples:
    _folder: Path
    _vault: Vault

    async def keep(self, caller_id: str, outputs: list[tuple[str, str]], config: RtkConfig) -> None:
        if outputs:
            try:
                await trio.to_thread.run_sync(self._write, caller_id, outputs, config)
            except OSError as error:
                logger.warning("a sample of output was not kept: %s", error)

    async def discover(self, caller: Caller, limit: int) -> dict[str, Any]:
        count, shapes, _ = await trio.to_thread.run_sync(self._shapes, caller, None, limit, abandon_on_cancel=True)
        return {
            "sampleCount": count,
            "candidates": [{"pattern": _pattern(shape), "hits": hits} for shape, hits in shapes[:MOST_SHAPES]],
        }

    async def learn(self, caller: Caller, command: str, limit: int) -> dict[str, Any]:
        slug = _slug(command)
        count, shapes, repeating = await trio.to_thread.run_sync(
            self._shapes, caller, slug, limit, abandon_on_cancel=True
        )
        common = [shape for shape, hits in shapes if hits >= count / 2][:MOST_SHAPES]
        errors = [common[index] for index in sorted(failing(common))]
        summaries = [shape for shape in common if _SUMMARY.search(shape) and shape not in errors]
        noise = [shape for shape in common if shape in repeating and shape not in (*errors, *summaries)]
        rules = {"dropPatterns": list(map(_pattern, noise))}
        rules |= {"collapsePatterns": [], "includePatterns": []}
        draft = {
            "id": f"suggested-{slug}",
            "label": command,
            "description": f"Drafted from {count} samples. Review it, then save it in rtk/filters.json.",
            "category": "generic",
            "priority": 50,
            "match": {"outputTypes": [], "commands": [rf"^{_escaped(command.strip())}(?:\s|$)"], "patterns": []},
            "rules": {
                **rules,
                "stripAnsi": True,
                "deduplicate": True,
                "maxLines": 200,
                "headLines": 30,
                "tailLines": 40,
                "onEmpty": f"{slug}: only its usual lines",
            },
            "preserve": {
                "errorPatterns": list(map(_pattern, errors)),
                "summaryPatterns": list(map(_pattern, summaries)),
            },
            "_meta": {"learnedFromSamples": count, "dropThreshold": 0.5},
        }
        return {"command": command, "sampleCount": count, "filter": draft}

    def _write(self, caller_id: str, outputs: list[tuple[str, str]], config: RtkConfig) -> None:
        """Named by its content, so that a history which is sent again adds nothing."""
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(0o700, exist_ok=True)
        for command, output in outputs:
            if config.raw_output_retention == "always" or failing(output.split("\n")):
                command, output = (_SECRETS.sub("[redacted]", self._vault.scrub(text)) for text in (command, output))
                output = output.encode()[: config.raw_output_max_bytes].decode(errors="ignore")
                content = jsonio.encode({"command": command, "output": output})
                write_private(self._folder / f"{caller_id}-{self._vault.keyed_hash(content)[:24]}.json", content)
        total = 0
        for number, (path, size) in enumerate(self._newest("*"), 1):
            if (total := total + size) > MAX_TOTAL_BYTES or number > MAX_SAMPLES:
                path.unlink(missing_ok=True)

    def _newest(self, caller_id: str) -> Iterator[tuple[Path, int]]:
        found = []
        for path in self._folder.glob(f"{caller_id}-*.json"):
            with suppress(FileNotFoundError):
                found.append(((status := path.stat()).st_mtime_ns, path, status.st_size))
        return (each[1:] for each in sorted(found, reverse=True))

    def _shapes(self, caller: Caller, slug: str | None, limit: int) -> tuple[int, list[tuple[str, int]], set[str]]:
        """How many samples there are, and the lines, with numbers masked, that two or more have. Last come those
        that repeat within a sample: one that is printed once may be the outcome."""
        count, shapes, repeating = 0, Counter[str](), set[str]()
        for path, _ in self._newest("*" if caller.is_owner else caller.id):
            with suppress(OSError, msgspec.DecodeError, KeyError):
                sample = msgspec.json.decode(path.read_bytes(), type=dict[str, str])
                if count < limit and slug in (None, _slug(sample["command"])):
                    lines = _NUMBER.sub("\0", folds.without_colours(sample["output"])).split("\n")
                    own = Counter(line.strip() for line in lines if _can_be_matched(line))
                    shapes.update(own.keys())
                    repeating.update(shape for shape, times in own.items() if times > 1)
                    count += 1
        shared = [(shape, hits) for shape, hits in shapes.items() if hits >= 2]
        return count, sorted(shared, key=lambda each: (-each[1], each[0])), repeating


def _can_be_matched(line: str) -> bool:
    return len(line) <= LONGEST_LINE and "[redacted]" not in line and bool(re.search(r"[^\W\d]{3}", line))


def _slug(command: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", command.lower()).strip("-")


def _escaped(text: str) -> str:
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)


def _pattern(shape: str) -> str:
    return r"^\s*" + _escaped(shape).replace("\0", "[0-9a-f.]+") + r"\s*$"
