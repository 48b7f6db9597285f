"""The plugins that are running, and the one way in which a hook is called."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

import msgspec
import trio

from actors import Child
from omniroute.access.callers import OWNER
from omniroute.access.vault import Vault
from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.base.keeper import Keeper
from omniroute.extensions.plugins.host import Host
from omniroute.extensions.plugins.manifest import Hook
from omniroute.extensions.plugins.records import Installed, Plugin
from omniroute.extensions.plugins.runs import HookRan, HookRuns
from omniroute.extensions.shelf import Shelf

T = TypeVar("T")
ANY = msgspec.json.Decoder()


class Crew:
    def __init__(
        self,
        keeper: Keeper[Installed],
        shelf: Shelf,
        runs: HookRuns,
        vault: Vault,
        environment: Mapping[str, str],
    ) -> None:
        self.child = Child("plugin-processes", self._run)
        self.on_duty: dict[str, Host] = {}
        """In the order in which their hooks run."""
        self._keeper, self._shelf, self._runs, self._vault = keeper, shelf, runs, vault
        self._environment = environment

    async def _run(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        async with trio.open_nursery() as self._nursery:
            for plugin in self._keeper.state.plugins.values():
                if plugin.status == "active":
                    self.enlist(self.start(plugin))
            task_status.started()
            await trio.sleep_forever()
        raise AssertionError("only a cancellation ends the sleep")

    def start(self, plugin: Plugin) -> Host:
        """It gets no request until it is enlisted."""
        host = Host(
            plugin.manifest, partial(self._shelf.cleared, plugin.name, plugin.sha256, OWNER.id), self._environment
        )
        self._nursery.start_soon(host.run)
        return host

    def enlist(self, host: Host) -> None:
        hosts = sorted([*self.on_duty.values(), host], key=lambda each: (each.manifest.priority, each.manifest.name))
        self.on_duty = {each.manifest.name: each for each in hosts}

    def stored_config(self, plugin: Plugin | None) -> dict[str, Any]:
        return dict(ANY.decode(self._vault.reveal(plugin.config_id))) if plugin and plugin.config_id else {}

    async def call(self, host: Host, hook: Hook, payload: Mapping[str, Any], answer: "msgspec.json.Decoder[T]") -> T:
        name, began_at, fault = host.manifest.name, trio.current_time(), None
        config = host.manifest.effective(self.stored_config(self._keeper.state.plugins.get(name)))
        try:
            result = jsonio.decode(answer, await host.call(hook, {**payload, "config": config}), at="result")
        except Refusal as refusal:
            fault = refusal
        took_us = round((trio.current_time() - began_at) * 1e6)
        ran = HookRan(name, hook, payload.get("requestId"), took_us, fault.code if fault else None)
        await self._runs.record(ran, fault)
        if fault:
            raise fault
        return result

    async def announce(self, host: Host, hook: Hook) -> None:
        """A step of the plugin's own life."""
        if (manifest := host.manifest).hooks.get(hook):
            await self.call(host, hook, {"name": manifest.name, "version": manifest.version, "manifest": manifest}, ANY)

    async def dismiss(self, host: Host, *farewells: Hook) -> None:
        """A plugin cannot prevent its own end."""
        self.on_duty = {name: each for name, each in self.on_duty.items() if each is not host}
        try:
            for hook in farewells:
                with suppress(Refusal):
                    await self.announce(host, hook)
        finally:
            host.stop()
        await host.stopped.wait()
