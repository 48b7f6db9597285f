"""A stand-in for GitHub's search and archives."""

import re
import stat
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from tests.support.provider import Reply, json_reply
from tests.support.services import TOKEN, parts

SKILL = "---\nname: pdf-tools\ndescription: Reads PDFs\n---\nRun scripts/read.sh.\n"
LINK, PROGRAM = stat.S_IFLNK | 0o777, stat.S_IFREG | 0o755


def zipped(files):
    """Each value is a file's content, or its content and mode."""
    with ZipFile(buffer := BytesIO(), "w") as archive:
        archive.mkdir("owner-repo-1a2b3c4")
        for path, file in files.items():
            content, mode = file if isinstance(file, tuple) else (file, stat.S_IFREG | 0o644)
            entry = ZipInfo(f"owner-repo-1a2b3c4/{path}")
            entry.external_attr = mode << 16
            archive.writestr(entry, content, ZIP_DEFLATED)
    return buffer.getvalue()


class GitHub:
    """For `set_up(daemon, "github", GitHub())`. `repositories` holds each one's files, and the first has most stars."""

    def __init__(self):
        self.repositories = {
            "acme/pdf-skill": {"SKILL.md": SKILL, "scripts/read.sh": ("pdftotext $1\n", PROGRAM)},
            "acme/awesome-pdf-skills": {"README.md": "A list"},
            "acme/chess-skill": {"SKILL.md": "Play."},
        }

    def __call__(self, received):
        (path, query), credential = parts(received), received.headers.get("authorization")
        if credential not in (None, f"Bearer {TOKEN}") or (path == ["search", "code"] and not credential):
            return json_reply({"message": "Requires authentication"}, 401)
        match path:
            case "search", "repositories":
                return self.search(query)
            case "search", "code":
                names = re.findall(r"repo:(\S+)", query["q"])
                found = [name for name in names if "SKILL.md" in self.repositories[name]]
                return json_reply(
                    {"items": [{"name": "SKILL.md", "repository": {"full_name": each}} for each in found]}
                )
            case "repos", owner, name, "zipball", *_ if f"{owner}/{name}" in self.repositories:
                return Reply([], 302, {"location": f"http://{received.headers['host']}/download/{owner}/{name}"})
            case "download", owner, name:
                return Reply([zipped(self.repositories[f"{owner}/{name}"])])
        return json_reply({"message": "Not Found"}, 404)

    def search(self, query):
        words, least = re.findall(r'"([^"]+)"', query["q"]), int(re.search(r"stars:>=(\d+)$", query["q"])[1])
        rows = [
            {"full_name": name, "html_url": f"https://github.test/{name}", "stargazers_count": 1000 // place}
            | {"description": None, "topics": [], "license": {"spdx_id": "MIT"} if place == 1 else None}
            for place, name in enumerate(self.repositories, 1)
            if all(word in name for word in words) and 1000 // place >= least
        ]
        size, page = min(int(query["per_page"]), 100), int(query["page"])
        return json_reply(
            {"total_count": len(rows), "incomplete_results": False, "items": rows[size * (page - 1) : size * page]}
        )
