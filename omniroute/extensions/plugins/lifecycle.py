"""Installs, configures, starts, stops and removes plugins."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import trio
from attrs import Factory, evolve, frozen

from eventlog import SideWrite
from omniroute.access.callers import Caller
from omniroute.access.vault import Vault
from omniroute.base import jsonio
from omniroute.base.clock import Clock, iso, iso_or_none
from omniroute.base.errors import Refusal, invalid, not_found, quoted, too_large
from omniroute.base.keeper import Keeper
from omniroute.context.outside import present
from omniroute.context.paths import printable
from omniroute.extensions.plugins.crew import Crew
from omniroute.extensions.plugins.manifest import FILE, Hook, Manifest
from omniroute.extensions.plugins.records import Installed, Plugin, PluginSet
from omniroute.extensions.shelf import Shelf, rank, take_in

MAX_PLUGINS = 50
MAX_CONFIG_BYTES = 1 << 20
MASK = "[hidden]"


@frozen
class Plugins:
    _keeper: Keeper[Installed]
    _crew: Crew
    _shelf: Shelf
    _vault: Vault
    _drop_folder: Path
    _clock: Clock
    _lock: trio.Lock = Factory(trio.Lock)

    def require(self, name: str) -> Plugin:
        if (plugin := self._keeper.state.plugins.get(name)) is None:
            raise not_found(f"No plugin is named {quoted(name)}.")
        return plugin

    def describe_all(self) -> list[dict[str, Any]]:
        return [self.describe(name) for name in sorted(self._keeper.state.plugins)]

    def describe(self, name: str) -> dict[str, Any]:
        plugin, host = self.require(name), self._crew.on_duty.get(name)
        manifest, fault = plugin.manifest, host and host.fault
        return {
            "name": name,
            "version": manifest.version,
            "description": manifest.description,
            "status": "error" if fault else plugin.status,
            "enabled": plugin.status == "active",
            "approved": self._shelf.is_approved(name, plugin.sha256),
            "sha256": plugin.sha256,
            "hooks": manifest.declared_hooks,
            "permissions": manifest.requires.permissions,
            "installedAt": iso(plugin.installed_ms),
            "activatedAt": iso_or_none(plugin.activated_ms),
            "error": fault and fault.message,
        }

    async def install(self, path: str, caller: Caller, *, only_newer: bool = False) -> str:
        """Nothing of it runs yet. An upgrade keeps the settings and data."""
        manifest, bundle, sha256 = await take_in(path, FILE, Manifest)
        manifest.check_against(bundle)
        async with self._editing():
            name, old = manifest.name, self._keeper.state.plugins.get(manifest.name)
            if old and old.sha256 == sha256 and not only_newer:
                await self._shelf.put(name, sha256, bundle)  # Mends a copy that was changed.
                return name
            self._check_room(manifest, old, only_newer)
            await self._shelf.put(name, sha256, bundle)
            hidden = {key for key, each in manifest.config_schema.items() if each.secret}.union(
                old.hidden if old else ()
            )
            kept_id = old.config_id if old else None
            try:
                await self._shelf.submit(name, sha256, caller.id)
                await self._save(
                    Plugin(manifest, sha256, self._clock(), config_id=kept_id, hidden=tuple(sorted(hidden))), caller
                )
            except Exception:
                await self._shelf.discard(name, sha256)
                raise
            if old:
                await self._shelf.discard(name, old.sha256)
        return name

    def _check_room(self, manifest: Manifest, old: Plugin | None, only_newer: bool) -> None:
        """A version that was never approved can be replaced by any, so that there is a way back from it."""
        stands = old and (only_newer or self._shelf.is_approved(old.name, old.sha256))
        if old and stands and rank(manifest.version) <= rank(old.manifest.version):
            message = f"{old.name} {old.manifest.version} is installed. Raise the version, or uninstall it first."
            raise Refusal(409, "not_newer", message)
        if old and old.status == "active":
            raise Refusal(409, "conflict", f"Deactivate {old.name} first: its new version cannot run until approved.")
        if not old and len(self._keeper.state.plugins) >= MAX_PLUGINS:
            raise invalid(None, f"There are {MAX_PLUGINS} plugins already, which is the limit.")

    async def scan(self, caller: Caller) -> dict[str, Any]:
        discovered, errors = 0, []
        for folder in sorted(self._drop_folder.glob("[!.]*/")):
            try:
                await self.install(str(folder), caller, only_newer=True)
                discovered += 1
            except Refusal as refusal:
                if refusal.code != "not_newer":
                    errors.append({"name": printable(folder.name), "error": refusal.message})
        return {"discovered": discovered, "errors": errors}

    async def activate(self, name: str, caller: Caller) -> None:
        """One that fails to start stays as it was, and no request is held up by it."""
        async with self._editing():
            plugin = self.require(name)
            if host := self._crew.on_duty.get(name):
                await host.started()
                return
            await self._shelf.cleared(name, plugin.sha256, caller.id)
            host = self._crew.start(plugin)
            try:
                await host.started()
                if plugin.status == "installed":
                    await self._crew.announce(host, "onInstall")
                await self._crew.announce(host, "onActivate")
                await self._save(evolve(plugin, status="active", activated_ms=self._clock()), caller)
            except Exception:
                await self._crew.dismiss(host)
                raise
            self._crew.enlist(host)

    async def deactivate(self, name: str, caller: Caller) -> None:
        async with self._editing():
            if (plugin := self.require(name)).status == "active":
                await self._save(evolve(plugin, status="inactive"), caller)
                await self._crew.dismiss(self._crew.on_duty[name], "onDeactivate")

    async def uninstall(self, name: str, caller: Caller) -> None:
        async with self._editing():
            plugin, host = self.require(name), self._crew.on_duty.get(name)
            farewells: list[Hook] = ["onDeactivate", "onUninstall"] if host else ["onUninstall"]
            if not host and plugin.status != "installed" and plugin.manifest.hooks.get("onUninstall"):
                host = self._crew.start(plugin)
            if host:
                await self._crew.dismiss(host, *farewells)
            erased = [SideWrite(plugin.config_id, None)] if plugin.config_id else []
            await self._keeper.change(lambda _: [PluginSet(name, None, caller.id), *erased])
            await self._shelf.remove(name, plugin.sha256, caller.id)

    async def follow_approval(self, name: str, caller: Caller) -> None:
        if (plugin := self._keeper.state.plugins.get(name)) is None:
            return
        if not self._shelf.is_approved(name, plugin.sha256):
            await self.deactivate(name, caller)
        elif plugin.manifest.enabled_by_default and plugin.status == "installed":
            with suppress(Refusal):  # The approval stands, and `activate` will say why it does not start.
                await self.activate(name, caller)

    def config(self, name: str) -> dict[str, Any]:
        plugin = self.require(name)
        values = plugin.manifest.effective(self._crew.stored_config(plugin))
        return {key: MASK if key in plugin.hidden and it else it for key, it in values.items()}

    async def configure(self, name: str, changes: Mapping[str, Any], caller: Caller) -> None:
        """`null` restores a default. A masked value that is sent back stays as it was."""
        async with self._editing():
            plugin = self.require(name)
            changes = {key: value for key, value in changes.items() if value != MASK}
            plugin.manifest.check_config(present(changes))
            await self._save(plugin, caller, present(self._crew.stored_config(plugin) | changes))

    async def _save(self, plugin: Plugin, caller: Caller, config: Mapping[str, Any] | None = None) -> None:
        side, old = [], self._keeper.state.plugins.get(plugin.name)
        if config is not None:
            if len(text := jsonio.encode(config)) > MAX_CONFIG_BYTES:
                raise too_large("The configuration", MAX_CONFIG_BYTES)
            side = [self._vault.seal(text.decode())] if config else []
            plugin = evolve(plugin, config_id=side[0].key if side else None)
            side += [SideWrite(old.config_id, None)] if old and old.config_id else []
        await self._keeper.change(lambda _: [PluginSet(plugin.name, plugin, caller.id), *side])

    @asynccontextmanager
    async def _editing(self) -> AsyncIterator[None]:
        """A change runs to its end, so that files, processes and the log agree."""
        async with self._lock:
            with trio.CancelScope(shield=True):
                yield
