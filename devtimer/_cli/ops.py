"""Measure what each operator costs in torch, NumPy, CuPy, dpnp and JAX."""

from __future__ import annotations

import argparse
import io
import json
import os
import runpy
import sys
from typing import TYPE_CHECKING, Any

from .report import FORMATS

if TYPE_CHECKING:
    from ..ops import Results

_BY_EXTENSION = {".csv": "csv", ".md": "markdown", ".json": "json"}
_CASE_OPTIONS = ("framework", "device", "dtype", "shape", "strides", "config")
_TIMING_OPTIONS = ("warmup", "runs", "max_time", "timeout", "seed")


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="operators; by default all")
    add("--category", action="append", metavar="C", help="a category; may be repeated")
    add(
        "--framework",
        action="extend",
        nargs="+",
        metavar="F",
        help="torch, numpy, cupy, dpnp or jax",
    )
    add("--device", metavar="D", help="such as cpu, cuda:1 or dpctl:gpu")
    add("--dtype", action="append", metavar="T", help="float32 by default; may be repeated")
    add(
        "--shape",
        action="append",
        metavar="S",
        help="such as 512x512, or 128x64:64x32 for each input; may be repeated",
    )
    add(
        "--strides",
        action="append",
        metavar="L",
        help="transposed, stepped, channels_last, contiguous, or such as 2048x1; may be repeated",
    )
    add(
        "--param",
        action="append",
        default=[],
        metavar="K=V",
        help="such as k=10 or topk.k=10; repeat it for several values",
    )
    add("--config", metavar="FILE", help="a TOML file of shapes, dtypes, strides and parameters")
    add(
        "--load",
        action="append",
        default=[],
        metavar="FILE",
        help="Python that registers operators",
    )
    add("--warmup", type=int, metavar="N", help="a fixed number of warm-up calls")
    add("--runs", type=int, metavar="N", help="a fixed number of timed calls")
    add("--max-time", type=float, default=0.3, metavar="SECONDS", help="for each pass (0.3)")
    add("--hide-launch", action="store_true", help="time the device's work without its launch")
    add("--timeout", type=float, default=30, metavar="SECONDS", help="for each case (30)")
    add("--seed", type=int, default=0, help="of the inputs")
    add("--list", action="store_true", help="list what would run, and run nothing")
    add("--format", choices=FORMATS, default="table")
    add("-o", "--output", metavar="FILE", help="save after every case: JSON, .csv or .md")
    add("--plot", metavar="FILE", help="draw the distributions as PNG or SVG")


def run(arguments: argparse.Namespace) -> int:
    from .. import _api, _files, ops
    from .._render import plots, terminal
    from ..ops import _plan, _results, _table

    for path in arguments.load:
        runpy.run_path(path)
    if arguments.plot:
        plots.check(arguments.plot)
    if arguments.output:
        _files.check_writable(arguments.output)
    choices = {name: getattr(arguments, name) for name in _CASE_OPTIONS}
    choices["params"] = _parameters(arguments.param)
    timing = {name: getattr(arguments, name) for name in _TIMING_OPTIONS}
    if arguments.list:
        _plan.check_timing(**timing)
        return _list(arguments, choices)
    _api.enable()
    results = ops.run(
        arguments.names,
        category=arguments.category,
        hide_launch=arguments.hide_launch,
        on_result=lambda so_far: _save(so_far, arguments),
        **choices,
        **timing,
    )
    results.report(format=arguments.format)
    if arguments.format in ("json", "csv") and sys.stderr is not None:
        terminal.show(_table.notes(results.results, results.not_run), sys.stderr)
    if arguments.plot and _results.series(results):
        results.plot(arguments.plot)
    return 130 if results.not_run else int(any(result.status == "error" for result in results))


def _parameters(texts: list[str]) -> dict[str, Any]:
    from ..ops._parameters import Repeated

    found: dict[str, Repeated] = {}
    for text in texts:
        key, equals, spelled = text.partition("=")
        if not equals:
            raise ValueError(f"--param {text!r} is not valid: write it as k=10")
        try:
            value = json.loads(spelled)
        except (ValueError, RecursionError):
            value = spelled.strip()
        found.setdefault(key.strip(), Repeated()).append(value)
    return found


def _save(results: Results, arguments: argparse.Namespace) -> None:
    from .. import _files

    if not arguments.output:
        return
    extension = os.path.splitext(arguments.output)[1].lower()
    format = _BY_EXTENSION.get(extension, arguments.format.replace("table", "json"))
    if format == "json":
        results.save(arguments.output)
    else:
        results.report(text := io.StringIO(), format=format)
        _files.write(arguments.output, text.getvalue().encode())


def _list(arguments: argparse.Namespace, choices: dict[str, Any]) -> int:
    from .._render import terminal
    from ..ops import _listing, _plan

    if arguments.hide_launch or any(choices.values()):
        plan = _plan.plan(arguments.names, category=arguments.category, **choices)
        if arguments.hide_launch:
            _plan.check_hiding(plan)
        shown = _listing.dry_run(plan)
    else:
        shown = _listing.catalogue(_plan.choose(arguments.names, arguments.category))
    terminal.show_in(arguments.format, shown)
    return 0
