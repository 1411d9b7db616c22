"""What the manual points to exists."""

import re

import pytest
from programs import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_within_the_project_leads_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_each_known_fault_has_a_test():
    rows = (ROOT / "docs/testing.md").read_text().split("| Input | Test |\n|---|---|\n")[1]
    files = [*ROOT.glob("tests/*/*_test.cpp"), *ROOT.glob("tests/*/test_*.py")]
    source = "".join(file.read_text() for file in files)
    tests = set(re.findall(r"^(?:TEST\w*\(\w+,\s+|def )(\w+)", source, re.MULTILINE))
    for row in rows.splitlines():
        named = set(re.findall(r"`(\w+)`", row.split("|")[2]))
        assert named and named <= tests, row
