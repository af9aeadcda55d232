import re
from pathlib import Path

import pytest

from platelog.cli.reference import ENVIRONMENT_VARIABLES, render_reference
from platelog.schemas.dictionary import render_data_dictionary

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])


def read_prose(page):
    """Return the Markdown of `page` without its code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def list_anchors(page):
    """Return the anchors that GitHub gives the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_broken_links(page):
    """Return the relative links of `page` whose file or anchor does not exist."""
    broken_links = []
    for link in re.findall(r'(?:\]\(|src=")(?!\w+://)([^)"\s]+)', read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize(
    ("file_name", "render_page"), [("data-dictionary.md", render_data_dictionary), ("reference.md", render_reference)]
)
def test_generated_page_is_current(file_name, render_page):
    assert (DOCS / file_name).read_text() == render_page(), "run `make docs`"


def test_reference_lists_exactly_the_platelog_variables_in_the_code():
    sources = [path for path in (ROOT / "platelog").rglob("*.py") if path.name != "reference.py"]
    names_in_code = {name for path in sources for name in re.findall(r"\bPLATELOG_[A-Z_]+", path.read_text())}
    assert {name for name in ENVIRONMENT_VARIABLES if name.startswith("PLATELOG_")} == names_in_code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert find_broken_links(page) == []


def test_link_check_finds_missing_files_and_anchors(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A study's `foods.csv`\n[a](#a-studys-foodscsv) [b](page.md#comment) [c](missing.md) [d](https://example.org)\n"
        '<img src="missing.png">\n```sh\n# comment\n```\n'
    )
    assert find_broken_links(page) == ["page.md#comment", "missing.md", "missing.png"]
