"""Strings to plant, and a search that also finds them encoded."""

from base64 import b64encode
from urllib.parse import quote

from tests.support.provider import error
from tests.support.services import TOKEN


class Markers(dict):
    """Each name gives its own string of letters, which passes for a word, a field's name or an error's code."""

    def __init__(self, tail=""):
        self.tail = tail

    def __missing__(self, name):
        self[name] = f"zq{name.replace(' ', '').replace('_', '').lower()}qz{self.tail}"
        return self[name]

    def found_in(self, data):
        """The names of those that are there: plain, in another case, URL-encoded or anywhere within base64."""
        lowered = data.lower()
        return {
            name
            for name, marker in self.items()
            for core in [marker.removesuffix(self.tail).encode()]
            if core.lower() in lowered or any(b64encode(core[skip:])[:-4] in data for skip in range(3))
        }


def secret_markers():
    """Their tail changes when they are URL-encoded, so that a plain replacement would miss them."""
    secrets = Markers("/+=")
    secrets["token of the stand-ins"] = TOKEN
    return secrets


def telltale(status, content):
    """A service that fails, and quotes the credentials that it was sent in every way."""

    def answer(received):
        keys = [value.split()[-1] for name, value in received.headers.items() if "key" in name or "auth" in name]
        quoted = " ".join(f"{key} {quote(key, safe='')} {b64encode(key.encode()).decode()}" for key in keys)
        word = content["outside header"]
        headers = {"x-request-id": word, "retry-after": "0"}
        headers |= {f"x-ratelimit-{each}-{word}": "9" for each in ("limit", "remaining")}
        return error(status, f"{content['outside error']} {quoted}", headers, code=content["outside code"])

    return answer
