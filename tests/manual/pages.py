"""The manual's pages, and the fenced blocks in them."""

import re
from typing import NamedTuple

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Block(NamedTuple):
    page: str
    heading: str
    code: str
    shown: str  # the text block that follows it at once, if there is one

    def __str__(self):
        return f"{self.page}: {self.heading}"


def blocks(language):
    fenced = re.compile(rf"^```{language}\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for match in fenced.finditer(text):
            prose = re.sub(r"(?ms)^```.*?^```", "", text[: match.start()])
            heading = re.findall(r"(?m)^#+ (.*)", prose)[-1]
            yield Block(page.stem, heading, match[1], match[2] or "")


def block(language, page, heading):
    return next(each for each in blocks(language) if each[:2] == (page, heading))
