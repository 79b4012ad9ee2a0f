"""What the modules of `devtimer.ops` import, counting imports inside functions too."""

import ast
import graphlib
from importlib.util import resolve_name

from support import ROOT


def imports_by_module():
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts): file
        for file in (ROOT / "devtimer" / "ops").rglob("*.py")
    }
    found = {name.removesuffix(".__init__"): set() for name in files}
    for name, file in files.items():
        imported = found[name.removesuffix(".__init__")]
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                for member in (f"{base}.{alias.name}" for alias in node.names):
                    imported.add(base if base in found and member not in found else member)
    return found


def test_there_is_no_cycle():
    graph = imports_by_module()
    assert "devtimer.ops._catalogue" in graph["devtimer.ops._registry"]
    graphlib.TopologicalSorter(graph).prepare()


def test_the_core_and_test_helpers_are_not_imported():
    barred = ("devtimer._spans", "devtimer._clocks", "devtimer.backends", "unittest")
    assert not [n for names in imports_by_module().values() for n in names if n.startswith(barred)]
