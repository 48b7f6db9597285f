"""Obsidian, through its Local REST API plugin. Versions 4 and 5 differ in how a part of a note is named."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote

import msgspec
from attrs import frozen

from omniroute.base import jsonio
from omniroute.base.errors import Refusal, invalid
from omniroute.context.options import ObsidianOptions
from omniroute.context.outside import Outside, Reply, Request
from omniroute.context.paths import segments
from omniroute.context.sources import Source, Sources
from omniroute.providers.http import HttpClient
from omniroute.providers.tunnel import Peer, Unreachable
from omniroute.wire.prompt import Json

TargetType = Literal["heading", "block", "frontmatter"]
Operation = Literal["append", "prepend", "replace"]
MARKDOWN = {"content-type": "text/markdown"}


class Target(NamedTuple):
    type: TargetType
    name: str

    @classmethod
    def of(cls, type: TargetType | None, name: str | None) -> "Target | None":
        if bool(type) != bool(name):
            raise invalid("target" if type else "targetType", "is required too")
        return cls(type, name.removeprefix("^") if type == "block" else name) if type and name else None

    @property
    def levels(self) -> list[str]:
        return self.name.split("::") if self.type == "heading" else [self.name]

    @property
    def headers(self) -> dict[str, str]:
        return {"target-type": self.type, "target": quote(self.name, safe="")}


def vault_path(path: str, field: str = "path") -> str:
    """Encoded. The settings folder holds keys and plugins' code, so it is no part of the notes."""
    parts = segments(path, field)
    if parts[0].lower().startswith(".obsidian"):
        raise invalid(field, "lies in Obsidian's settings folder")
    return "/".join(quote(part, safe="") for part in parts)


@frozen
class Obsidian:
    _sources: Sources
    _outside: Outside
    _http: HttpClient

    async def try_out(self, source: Source[ObsidianOptions]) -> Mapping[str, Any]:
        """Pins a certificate that no authority has signed, as the plugin's is."""
        options = source.options
        if options.base_url.startswith("https:") and not options.certificate_sha256:
            try:
                pin = await self._http.unsigned_certificate(options.base_url)
            except Unreachable as error:
                message = f"Obsidian cannot be reached: {error}. Start it, with its Local REST API plugin on."
                raise Refusal(502, "unreachable", message) from None
            source = source._replace(options=msgspec.structs.replace(options, certificate_sha256=pin))
        if not (await self.call("GET", "/", source=source)).json(Json).get("authenticated"):
            raise invalid("token", "is not the API key that the plugin's settings show")
        return {"certificateSha256": pin} if (pin := source.options.certificate_sha256) else {}

    async def relay(self, method: str, path: str, headers: Mapping[str, str] | None = None, **rest: Any) -> Json:
        """A result is always an object: a list goes under `results`, and text under `content`."""
        reply = await self.call(method, path, headers, **rest)
        if "json" not in reply.headers.get("content-type", ""):
            named = {"path": unquote(place)} if (place := reply.headers.get("content-location")) else {}
            return {**named, "content": reply.body.decode(errors="replace")}
        return found if isinstance(found := reply.json(), dict) else {"results": found}

    async def read(self, path: str, target: Target | None) -> Json:
        """A note's text is given as it is, even if the note is a JSON file."""
        address, headers = f"/vault/{vault_path(path)}", {}
        if target and await self._is_version_5():
            if {".", ".."} & set(target.levels):
                raise invalid("target", "cannot be . or ..")
            address += "".join(f"/{quote(part, safe='')}" for part in (target.type, *target.levels))
        elif target:
            headers = target.headers
        try:
            return {"path": path, "content": (await self.call("GET", address, headers)).body.decode()}
        except UnicodeDecodeError:
            raise invalid("path", "names a file that is not UTF-8 text") from None

    async def patch(self, path: str, operation: Operation, target: Target, content: str, *, create: bool) -> Json:
        address, value = f"/vault/{vault_path(path)}", _value(content) if target.type == "frontmatter" else None
        if await self._is_version_5():
            instruction = {
                "targetType": target.type,
                "target": target.levels if target.type == "heading" else target.name,
                "operation": operation,
                **({"value": value} if target.type == "frontmatter" else {"content": content}),
                "createTargetIfMissing": create,
            }
            return await self.relay("PATCH", address, body=instruction)
        headers = {**target.headers, "operation": operation, "create-target-if-missing": str(create).lower()}
        if target.type == "frontmatter":
            headers["content-type"] = "application/json"
            return await self.relay("PATCH", address, headers, body=jsonio.encode(value))
        return await self.relay("PATCH", address, headers | MARKDOWN, body=content.encode())

    async def periodic(self, period: str, date: tuple[int | None, ...]) -> Json:
        if any(date) and not all(date):
            raise invalid(None, "Give year, month and day together, or none of them.")
        try:
            return await self.relay("GET", "".join(f"/{part}" for part in ("periodic", period, *date) if part) + "/")
        except Refusal as refusal:
            if refusal.code == "not_found" and await self._is_version_5():
                refusal.message += " Since 5.0.2 the plugin needs its periodic notes extension for this."
            raise

    async def call(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        source: Source[ObsidianOptions] | None = None,
        **rest: Any,
    ) -> Reply:
        source = source or self._sources.require("obsidian", ObsidianOptions)
        options, headers = source.options, {**source.bearer, **(headers or {})}
        peer = Peer(certificate_sha256=options.certificate_sha256) if options.certificate_sha256 else None
        request = Request(method, options.base_url + path, headers, peer=peer, **rest)
        try:
            return await self._outside.call("Obsidian", request, tries=2)
        except Refusal as refusal:
            if "pinned" in refusal.message and refusal.code == "unreachable":
                refusal.message += " If you renewed it, run `omniroute sources set obsidian certificateSha256=null`."
            raise

    async def _is_version_5(self) -> bool:
        """Asked each time, since the plugin may be updated while we run."""
        match (await self.call("GET", "/")).json():
            case {"versions": {"self": str(version)}} if (major := version.partition(".")[0]).isdecimal():
                return int(major) >= 5
        return False


def _value(content: str) -> Any:
    """A front-matter field can be a list, a number and so on, which is then written as JSON."""
    try:
        msgspec.json.decode(content)
    except (msgspec.DecodeError, RecursionError):
        return content
    return msgspec.Raw(content.encode())
