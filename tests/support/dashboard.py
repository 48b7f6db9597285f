"""The dashboard over plain HTTP, as its pages and script use it."""

import re
from html import unescape

LISTS = "requests replay providers combos keys mcp compression sources extensions changes"
PAGES = ["", *(f"/{name}" for name in LISTS.split())]


class Visitor:
    def __init__(self, daemon):
        self.daemon, self.http = daemon, daemon.client()

    async def sign_in(self):
        self.link = (await self.daemon.api("POST", "/dashboard/links"))["path"]
        self.csrf = re.search('data-csrf-token="(.*?)"', (await self.http.get(self.link)).text)[1]
        return self

    async def get(self, path):
        reply = await self.http.get(f"/dashboard{path}")
        assert reply.status_code == 200, words_of(reply)
        return reply

    async def send(self, path, action, /, **fields):
        data = {"do": action, "csrf": self.csrf, **fields}
        return await self.http.post(f"/dashboard{path}", data=data, follow_redirects=True)

    async def do(self, path, action, /, **fields):
        reply = await self.send(path, action, **fields)
        assert reply.status_code == 200, words_of(reply)
        return reply


def words_of(reply):
    return " ".join(unescape(re.sub("<[^>]*>", " ", reply.text.partition("<main")[2] or reply.text)).split())
