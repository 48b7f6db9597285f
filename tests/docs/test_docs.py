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


def test_every_link_to_a_section_leads_to_a_heading():
    def sections(page):
        return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in re.findall(r"(?m)^#+ (.*)", PAGES[page])}

    links = [
        (page.parent / name if name else page, section)
        for page, text in PAGES.items()
        for name, section in re.findall(r"\]\(([\w/.-]*)#([\w-]+)", text)
    ]
    assert links and [(page.name, section) for page, section in links if section not in sections(page)] == []
