"""What the docs point to exists."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from helpers.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
OWN_PATH = re.compile(r"(benchmarks|deploy|examples|explainer|monitor|networks|simulators|src|tests)/[\w./-]*")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def tokens(page):
    return MarkdownIt("js-default").parse(page.read_text())


def spans(page):
    return [span for token in tokens(page) for span in token.children or ()]


def links(page):
    """The file and the anchor of each relative one."""
    urls = [urlsplit(url) for span in spans(page) if (url := span.attrs.get("href") or span.attrs.get("src"))]
    return [((page.parent / unquote(url.path or page.name)).resolve(), url.fragment) for url in urls if not url.scheme]


def anchors(page):
    """As GitHub makes them from headings."""
    found = tokens(page)
    headings = [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_and_their_anchors_resolve(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


@each_page
def test_paths_in_the_repository_exist(page):
    named = [span.content for span in spans(page) if span.type == "code_inline" and OWN_PATH.fullmatch(span.content)]
    assert not [path for path in named if not (ROOT / path).exists()]


def test_an_index_lists_every_page():
    indexes = [ROOT / "README.md", ROOT / "docs/benchmarks/README.md"]
    listed = {file for index in indexes for file, _ in links(index)}
    assert {page.resolve() for page in ROOT.glob("docs/**/*.md")} <= listed
