"""What the GitHub skill tools call."""

import hashlib
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import trio

from omniroute.access.callers import Caller
from omniroute.base.errors import Refusal, invalid, quoted
from omniroute.context.hub import SourceHub
from omniroute.context.options import GitHubOptions
from omniroute.extensions import bundles
from omniroute.extensions.approvals import Approvals, Kind, Submission
from omniroute.extensions.github.api import GitHub
from omniroute.extensions.github.archive import Address, Skill, unpack
from omniroute.extensions.github.scan import scan

Target = Literal["hermes", "claude", "gemini", "opencode"]
FOLDERS: dict[Target, str] = {
    "hermes": ".hermes/skills",
    "claude": ".claude/skills",
    "gemini": ".gemini/skills",
    "opencode": ".config/opencode/skills",
}
MAX_STAGED = 20
_KIND: Kind = "github-skill"


class GitHubSkills:
    def __init__(self, hub: SourceHub, approvals: Approvals, staging: Path, home: Path) -> None:
        self._hub = hub
        self._approvals = approvals
        self._staging = staging / "github"
        self._home = home
        self._installing = trio.Lock()

    @property
    def api(self) -> GitHub:
        return GitHub(self._hub.outside, self._hub.sources.require("github", GitHubOptions))

    async def install(self, repo_name: str, targets: Sequence[Target], caller: Caller) -> dict[str, Any]:
        address = Address.parse(repo_name)
        if not targets:
            raise invalid("targets", f"must name at least one of {', '.join(FOLDERS)}")
        async with self._installing:  # So one archive at most is in memory, and tidying meets no half-staged copy.
            archive = await self.api.archive(address.repository, address.ref)
            skill = await trio.to_thread.run_sync(unpack, archive, address)
            sha256, findings = await trio.to_thread.run_sync(_examine, skill)
            try:
                if not self._approvals.holds(_KIND, str(skill.address), sha256):
                    await self._ask_owner(skill, sha256, findings, caller)
            finally:
                await self._tidy(caller)
            results = [await trio.to_thread.run_sync(self._place, skill, each) for each in dict.fromkeys(targets)]
        about = {"repoName": repo_name, "skillName": skill.name, "sha256": sha256, "findings": findings}
        return about | {"results": results, "allOk": all(each["ok"] for each in results)}

    async def _ask_owner(self, skill: Skill, sha256: str, findings: list[dict[str, str]], caller: Caller) -> None:
        name = str(skill.address)
        folder = self._staging / hashlib.sha256(f"{name}\0{sha256}".encode()).hexdigest()[:16]
        summary = f"The scan has {len(findings)} finding{'s' * (len(findings) != 1)}."
        lines = [summary, *(f"{each['pattern']} in {quoted(each['file'])}, {each['context']}" for each in findings)]
        staged = {f"{skill.name}/{path}": bundles.File(file.content) for path, file in skill.files.items()}
        staged["+scan.txt"] = bundles.File("\n".join([*lines, ""]).encode())  # No skill's name has a plus.
        await trio.to_thread.run_sync(shutil.rmtree, folder, True)
        await trio.to_thread.run_sync(bundles.write, staged, folder)
        try:
            await self._approvals.require(_KIND, name, sha256, str(folder), caller.id)
        except Refusal as refusal:
            if refusal.code == "needs_approval":
                refusal.message += f" Then install it again. {summary} {'; '.join(lines[1:6])}".rstrip()
            raise

    def _waiting(self) -> list[Submission]:
        submissions = self._approvals.state.submissions.values()
        return sorted(
            (each for each in submissions if each.kind == _KIND and not each.approved), key=lambda each: each.at_ms
        )

    async def _tidy(self, caller: Caller) -> None:
        """A staged copy is only there to be read, so it goes once nobody is asked to."""
        for oldest in self._waiting()[:-MAX_STAGED]:
            await self._approvals.withdraw(_KIND, oldest.name, caller.id)
        wanted = {Path(each.folder).name for each in self._waiting()}
        for folder in list(self._staging.glob("*")):
            if folder.name not in wanted:
                await trio.to_thread.run_sync(shutil.rmtree, folder, True)

    def _place(self, skill: Skill, target: Target) -> dict[str, Any]:
        folder = self._home / FOLDERS[target] / skill.name
        result = {"target": target, "ok": True, "action": "installed", "destDir": str(folder)}
        with suppress(Refusal):
            if bundles.read(folder) == skill.files:
                return result
        try:
            bundles.write(skill.files, folder)
        except Refusal as refusal:
            return result | {"ok": False, "action": "error", "error": refusal.message}
        return result


def _examine(skill: Skill) -> tuple[str, list[dict[str, str]]]:
    findings = [each | {"file": path} for path, file in sorted(skill.files.items()) for each in scan(file.content)]
    return bundles.digest(skill.files), findings
