"""Every relative link in the README and the docs leads to a file, and every anchor to a heading."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support import CHECKOUT

PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted((CHECKOUT / "docs").glob("*.md"))]


def rendered(page):
    return MarkdownIt().enable("table").render(page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"<h\d>(.*?)</h\d>", rendered(page))
    return {re.sub(r"<.*?>|&\w+;|[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r'<(?:a href|img src)="(.*?)"', rendered(page)):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and unquote(url.fragment) not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_only_broken_links_are_reported(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `run` folder, again\n\n"
        "[a](#the-run-folder-again) [b](page.md#comment) [c](gone.md) `[d](code.md)` [e](https://example.org)\n\n"
        '<img src="gone.png">\n\n'
        "```sh\n# comment\n```\n"
    )
    assert list(broken_links(page)) == ["page.md#comment", "gone.md", "gone.png"]
