import re

from tests.docs.declared import COMMANDS
from tests.docs.reference import DOCS, tool_reference

PAGES = {page: page.read_text(encoding="utf-8") for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]}


def test_the_tool_reference_is_current():
    assert PAGES[DOCS / "tools.md"] == tool_reference(), "run `just docs`"


def test_every_command_is_documented():
    assert [name for name in COMMANDS if f"`{name}" not in PAGES[DOCS / "commands.md"]] == []


def test_every_link_leads_to_a_page():
    links = [(page, link) for page, text in PAGES.items() for link in re.findall(r"\]\(([\w/.-]+\.md)", text)]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []
