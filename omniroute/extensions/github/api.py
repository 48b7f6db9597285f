"""GitHub's REST API: search, and a repository's archive."""

from collections.abc import Sequence
from urllib.parse import quote, urljoin, urlsplit

from attrs import frozen
from msgspec import Struct

from omniroute.base.errors import Refusal, not_found, quoted
from omniroute.context.options import GitHubOptions
from omniroute.context.outside import Outside, Request
from omniroute.context.sources import Source

PAGE_SIZE = 100
MAX_REDIRECTS = 3
SKILL_FILE = "SKILL.md"


class _License(Struct):
    spdx_id: str | None = None


class Repository(Struct):
    full_name: str
    html_url: str
    stargazers_count: int
    description: str | None = None
    topics: list[str] = []
    license: _License | None = None


class Page(Struct):
    items: list[Repository]
    incomplete_results: bool = False


@frozen
class GitHub:
    _outside: Outside
    _source: Source[GitHubOptions]

    async def repositories(self, words: Sequence[str], min_stars: int, page: int) -> Page:
        terms = [*(f'"{word}"' for word in words), "skill", "in:name,description,topics", f"stars:>={min_stars}"]
        query = {"q": " ".join(terms), "sort": "stars", "per_page": PAGE_SIZE, "page": page}
        request = self._request("/search/repositories")._replace(query=query)
        found: Page = (await self._outside.call("GitHub", request, within_s=10)).json(Page)
        return found

    async def with_skill_file(self, names: Sequence[str]) -> set[str]:
        """Those known to have one. Code search needs a token, and does not cover every repository."""
        if not (names and self._source.token):
            return set()
        query = {"q": " ".join([f"filename:{SKILL_FILE}", *(f"repo:{name}" for name in names)]), "per_page": PAGE_SIZE}
        reply = await self._outside.call("GitHub", self._request("/search/code")._replace(query=query), within_s=10)
        return reply.read(
            lambda found: {each["repository"]["full_name"] for each in found["items"] if each["name"] == SKILL_FILE}
        )

    async def archive(self, repository: str, ref: str | None) -> bytes:
        request = self._request(f"/repos/{repository}/zipball" + (f"/{quote(ref)}" if ref else ""))
        for _ in range(MAX_REDIRECTS + 1):
            reply = await self._outside.send("GitHub", request, within_s=45)
            if reply.status == 200:
                return reply.body
            if reply.status == 404:
                hint = "A private one needs `omniroute sources set github --token-env VARIABLE`."
                raise not_found(
                    f"GitHub has no repository {quoted(repository + (f' at {ref}' if ref else ''))}. {hint}"
                )
            if not (reply.status in (301, 302, 307) and "location" in reply.headers):
                return (await self._outside.call("GitHub", request, tries=2)).body  # It retries, or names the cause.
            request = self._redirected(request, reply.headers["location"])
        raise Refusal(502, "source_failed", f"GitHub redirected the download more than {MAX_REDIRECTS} times.")

    def _redirected(self, request: Request, location: str) -> Request:
        """A renamed repository leads within the API, and an archive to the download host, which gets no token."""
        base = urlsplit(self._source.options.base_url)
        try:
            origin = urlsplit(url := urljoin(request.url, location))[:2]
        except ValueError:
            raise Refusal(502, "invalid_reply", "GitHub redirected the download to something that is no URL.") from None
        if origin == base[:2]:
            return request._replace(url=url)
        if origin == ("https", f"codeload.{base.netloc.removeprefix('api.')}"):
            return Request("GET", url, {})
        raise Refusal(502, "invalid_reply", f"GitHub redirected the download to another host, {quoted(origin[1])}.")

    def _request(self, path: str) -> Request:
        headers = {"accept": "application/vnd.github+json", **self._source.bearer}
        return Request("GET", self._source.options.base_url + path, headers)
