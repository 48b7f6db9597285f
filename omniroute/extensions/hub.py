"""Makes the extensions, and is where the owner approves their code."""

from collections.abc import Mapping
from pathlib import Path

from eventlog import EventLog
from omniroute.access.callers import Caller
from omniroute.access.keys import Keys
from omniroute.access.settings import Settings
from omniroute.access.vault import Vault
from omniroute.base.clock import Clock
from omniroute.base.folder import Folder
from omniroute.base.keeper import Keeper
from omniroute.context.hub import SourceHub
from omniroute.extensions import approvals
from omniroute.extensions.approvals import Approvals, Submission
from omniroute.extensions.cloud import agents
from omniroute.extensions.gamification import game
from omniroute.extensions.github.skills import GitHubSkills
from omniroute.extensions.plugins import records, runs
from omniroute.extensions.plugins.crew import Crew
from omniroute.extensions.plugins.lifecycle import Plugins
from omniroute.extensions.plugins.request_hooks import RequestHooks
from omniroute.extensions.runner import bare_environment
from omniroute.extensions.shelf import Shelf
from omniroute.extensions.skills import executor, registry
from omniroute.extensions.skills.builtins import Builtins

EVENTS = tuple(
    cls for subject in (approvals, records, runs, registry, executor, agents, game) for cls in subject.EVENTS
)
PROJECTIONS = (*runs.PROJECTIONS, *executor.PROJECTIONS, *game.PROJECTIONS)


class Extensions:
    def __init__(
        self,
        folder: Folder,
        log: EventLog,
        vault: Vault,
        keys: Keys,
        settings: Settings,
        hub: SourceHub,
        environ: Mapping[str, str],
        clock: Clock,
        port: int,
    ) -> None:
        self.approvals, bare = Approvals(log, clock), bare_environment(environ)

        installed, hook_runs = Keeper(log, records.FOLD, sync=True), runs.HookRuns(log)
        shelf = Shelf(folder.installed, folder.plugin_data, "plugin", self.approvals)
        crew = Crew(installed, shelf, hook_runs, vault, bare)
        self.plugins, self.hooks = (
            Plugins(installed, crew, shelf, vault, folder.plugins, clock),
            RequestHooks(crew, log),
        )

        shelf, builtins = (
            Shelf(folder.installed, folder.plugin_data, "skill", self.approvals),
            Builtins(hub.direct, hub.search),
        )
        self.skills = registry.Skills(log, keys, shelf, clock)
        skill_runs = executor.SkillExecutor(log, self.skills, settings, shelf, builtins, folder.workspaces, bare, clock)

        self.game = game.Game(log, keys, vault, hub.outside, clock, port)
        self.cloud = agents.CloudAgents(log, hub, vault, clock)
        github = GitHubSkills(hub, self.approvals, folder.staging, Path(environ.get("HOME") or Path.home()))

        self.for_tools = (self.plugins, hook_runs, self.skills, skill_runs, self.game, github)
        own = [each.child for each in (self.approvals, installed, crew, self.skills)]
        self.children = [*own, *self.game.children, *self.cloud.children]

    async def approve(self, hash_start: str, caller: Caller) -> list[Submission]:
        return await self._follow(await self.approvals.approve(hash_start, caller), caller)

    async def revoke(self, hash_start: str, caller: Caller) -> list[Submission]:
        """What was approved waits again. What was waiting leaves the list."""
        for each in (found := self.approvals.matching(hash_start)):
            await self.approvals.withdraw(each.kind, each.name, caller.id)
            if each.approved and each.kind != "github-skill":
                await self.approvals.submit(each.kind, each.name, each.sha256, each.folder, each.by)
        return await self._follow(found, caller)

    async def _follow(self, changed: list[Submission], caller: Caller) -> list[Submission]:
        for each in changed:
            if each.kind == "plugin":
                await self.plugins.follow_approval(each.name, caller)
        return changed
