"""Turns HTML into Markdown with trafilatura, having first cut it to a size that fits the sandbox's limits."""

import itertools
import re
import warnings
from typing import NamedTuple

import lxml.etree
import lxml.html
from lxml.html import HtmlElement

with warnings.catch_warnings(action="ignore"):  # its downloader, which isn't used, complains of lacking SOCKS
    import trafilatura

# Each keeps trafilatura to a few seconds and about 200MB.
_MOST_TAGS = 40_000
_MOST_CELLS = 200_000
_NEVER_SHOWN = ("script", "style", "svg", "template")
_BLOCKS = ("p", "div", "br", "li", "tr", "td", "th", "pre", "h1", "h2", "h3", "h4", "h5", "h6")


class Readable(NamedTuple):
    title: str
    text: str
    truncated: bool


def read(html: str, url: str, hurried: bool) -> Readable:
    """Where trafilatura would be too costly, or finds no main text, this gives all of the page's text, plain."""
    excess = next(itertools.islice(re.finditer("<[a-zA-Z]", html), _MOST_TAGS, None), None)
    source = html[: excess.start() if excess else None].encode(errors="replace")
    try:
        tree, whole = _parse(source, deep=False)
        plain = hurried or not whole or _cells(tree) > _MOST_CELLS
        if not whole:
            tree, whole = _parse(source, deep=True)
    except lxml.etree.ParserError:  # nothing but whitespace and comments
        return Readable("", "", False)
    title = " ".join(tree.findtext(".//title", "").split())
    return Readable(title, ("" if plain else _markdown(tree, url)) or _plain_text(tree), bool(excess) or not whole)


def _parse(source: bytes, deep: bool) -> tuple[HtmlElement, bool]:
    """Returns the tree, and whether it is whole. libxml2 stops 256 elements deep, which unclosed tags soon reach."""
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=deep)
    tree = lxml.html.document_fromstring(source, parser)
    lxml.etree.strip_elements(tree, *_NEVER_SHOWN, with_tail=False)
    return tree, not parser.error_log.filter_from_fatals()


def _cells(tree: HtmlElement) -> int:
    """An upper bound on the tables' cells in Markdown, where spans and short rows are padded with empty ones."""

    def span(cell: HtmlElement, name: str) -> int:
        digits = re.match("[0-9]{1,3}", cell.get(name, "").strip())
        return max(int(digits[0]), 1) if digits else 1

    total = 0
    for rows in (table.xpath("tr|*/tr") for table in tree.iter("table")):
        total += len(rows) * max((sum(span(cell, "colspan") for cell in row) for row in rows), default=0)
        total += sum(span(cell, "colspan") * (span(cell, "rowspan") - 1) for row in rows for cell in row)
    return total


def _markdown(tree: HtmlElement, url: str) -> str:
    try:
        tree.make_links_absolute(url, handle_failures="ignore")
        return trafilatura.extract(tree, url, output_format="markdown", include_links=True) or ""
    except (RecursionError, ValueError):
        return ""


def _plain_text(tree: HtmlElement) -> str:
    lxml.etree.strip_elements(tree, "head", with_tail=False)
    parts = []
    for event, element in lxml.etree.iterwalk(tree, events=("start", "end")):
        if element.tag in _BLOCKS:
            parts.append("\n")
        text = element.text if event == "start" else element.tail
        parts.append(text or "")
    return "\n".join(filter(None, (" ".join(line.split()) for line in "".join(parts).splitlines())))
