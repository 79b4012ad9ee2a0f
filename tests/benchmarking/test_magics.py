import sys

import pytest
from support import output, run

from devtimer._integrations.ipython import _split

CELLS = r"""
import asyncio, time, devtimer.testing
shell = get_ipython()
sim, pause, x = devtimer.testing.SimulatedDevice(), 0.0001, 0

def cell(text):
    result = shell.run_cell(text, store_history=True)
    result.raise_error()
    return result.result

cell("%load_ext devtimer")
cell("def local(pause):\n    m = %devtimer -r3 [time.sleep(pause) for _ in 'a']\n    return m")
assert cell("local(0.02)").median > 0.019
assert cell("%devtimer -q -r1 x") is None
measured = cell("%devtimer -qo -n 7 -r2 -v kept x += 1")
assert (measured.batch, len(measured.samples), measured is kept, x > 14) == (7, 2, True, True)
assert cell("%%devtimer -r2\n# naps\nfrom math import *\n%time time.sleep(0.01)").median > 0.009
assert cell("%%devtimer -r2\n    y = 1\n    time.sleep(0.01)").median > 0.009
assert cell("%devtimer -r2 await asyncio.sleep(0.01)").median > 0.009

async def in_a_notebook():
    return shell.run_cell_magic("devtimer", "-r2", "await asyncio.sleep(0.01)")

assert asyncio.run(in_a_notebook()).median > 0.009
hidden = cell("%devtimer -d sim --hide-launch -r3 time.sleep(0.002); sim.launch(1e-4)")
assert hidden.median < 0.001
print("all is well")
"""


def test_they_take_what_timeit_and_a_cell_take(tmp_path):
    (tmp_path / "cells.py").write_text(CELLS)
    ipython = (sys.executable, "-m", "IPython", "--quick", "--HistoryManager.enabled=False")
    printed = output(run(*ipython, "cells.py", cwd=tmp_path, env={"IPYTHONDIR": tmp_path}))
    assert printed.endswith("all is well")


@pytest.mark.parametrize(
    ("line", "options", "statement"),
    [
        (
            "-d 'cuda:1' -t5 -cl  f('a  -t', \"b\")",
            {"d": "cuda:1", "t": 5, "c": True, "l": True},
            "f('a  -t', \"b\")",
        ),
        ("--local f()", {"L": True}, "f()"),
        ("-x @ y", {}, "-x @ y"),
        ("-c -- -t + 1", {"c": True}, "-t + 1"),
        ("- x", {}, "- x"),
        ("-cos(x)", {}, "-cos(x)"),
        ("-n10 a -c", {"n": 10}, "a -c"),
    ],
)
def test_options_end_where_the_statement_begins(line, options, statement):
    assert _split(line) == (options, statement)
