from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import pytest

VOID = ("meta", "wbr")


class Document(HTMLParser):
    """A page as a tree. An element that is not closed, or closed out of turn, fails the test."""

    def __init__(self, html):
        super().__init__()
        self._builder, self.html = TreeBuilder(), html
        self.feed(html.strip())
        self.root = self._builder.close()

    def handle_starttag(self, tag, attrs):
        self._builder.start(tag, dict(attrs))
        if tag in VOID:
            self._builder.end(tag)

    def handle_endtag(self, tag):
        assert self._builder.end(tag).tag == tag

    def handle_data(self, data):
        self._builder.data(data)

    def part(self, name):
        return self.root.find(".//header" if name == "header" else f".//section[@id='{name}']")

    def text(self, part):
        return " ".join("".join((self.part(part) if isinstance(part, str) else part).itertext()).split())

    def rows(self, part):
        part = self.part(part) if isinstance(part, str) else part
        return [[self.text(cell) for cell in row] for row in part.iter("tr")]

    def entry(self, name):
        rows = self.root.findall(".//div[@class='row']")
        return next(row for row in rows if row.find(".//h4").text.strip() == name)


@pytest.fixture(scope="session")
def read():
    return lambda page: Document(page if isinstance(page, str) else page.read_text(encoding="utf-8"))
