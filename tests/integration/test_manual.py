"""The manual covers the program, and what it points to or quotes is there.

The settings are checked beside their schema, in unit/config/settings_test.cpp.
"""

import re
import runpy

from fixtures.runner import BINARY
from fixtures.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def test_each_option_is_on_a_page_that_names_its_command():
    read_commands = runpy.run_path(ROOT / "packaging/describe_commands.py")["read_commands"]
    commands = read_commands(BINARY, [])
    assert len(commands) > 15
    texts = [page.read_text() for page in PAGES]
    undocumented = []
    for command in commands:
        common = ["Common options"] if not command.words else []
        name = " ".join(command.words)
        pages = "".join(text for text in texts if re.search(rf"(`|gpu-runner ){name}\b", text))
        if not pages:
            undocumented.append(name)
        for option in command.entries("Options", *common):
            if not re.search(rf"{option.name}(?![\w-])", pages):
                undocumented.append(f"{name} {option.name}")
    assert [each for each in undocumented if not each.endswith("--help")] == []


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for link in links(page):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= set(links(PAGES[0]))


def test_troubleshooting_quotes_real_messages():
    files = [file for layer in ("agent", "config", "daemon", "protocol", "support")
             for file in (ROOT / layer).rglob("*.[ch]pp")]
    source = re.sub(r'"\s+"', "", "".join(file.read_text() for file in files))
    symptoms = re.findall(r"^\|(.*?)\|", prose(ROOT / "docs/troubleshooting.md"), re.M)
    quotes = re.findall(r"\*(.+?)\*", "\n".join(symptoms))
    assert len(quotes) > 15
    assert [quote for quote in quotes if quote not in source] == []
