"""Merge saved profiles and print them."""

from __future__ import annotations

import argparse

FORMATS = ("table", "json", "csv", "markdown")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("--format", choices=FORMATS, default="table")


def run(arguments: argparse.Namespace) -> int:
    from .._profile import Profile

    Profile.merge(map(Profile.load, arguments.files)).report(format=arguments.format)
    return 0
