"""What the commands need from each kind of saved file."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol, TypeVar

from .._benchmarking.entries import Medians
from .._files import Document, PathLike
from .._render.formats import Presentation

Content = TypeVar("Content")


class FileKind(Protocol[Content]):
    """One kind of file. `Content` is what such a file holds once it has been loaded."""

    def load(self, document: Document, origin: str) -> Content:
        """Check every field. Raise a ValueError that names `origin` and the cause of any fault."""

    def merge(self, parts: Iterable[tuple[str, Content]]) -> Content:
        """Join the contents of several files, each of which comes after its file's name."""

    def present(self, content: Content) -> Presentation:
        """What `devtimer report` prints."""

    def plot(self, content: Content, path: PathLike) -> None:
        """Draw what `devtimer report --plot` shows."""

    def medians(self, content: Content) -> Medians:
        """What `devtimer compare` holds against another file of this kind."""
