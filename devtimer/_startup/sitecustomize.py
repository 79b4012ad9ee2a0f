"""Makes a Python process record for `devtimer run`, which puts this folder on PYTHONPATH.

The process may have another version of Python, down to 2, and may not have devtimer installed.
So this file keeps to old syntax, and loads the package that it lies in.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
_modules_before = set(sys.modules)
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]

try:
    # The installation or the user may have a sitecustomize too, and it comes first.
    _this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as _error:
        if getattr(_error, "name", "sitecustomize") != "sitecustomize":
            raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
    if sys.version_info >= (3, 10) and os.environ.get("_DEVTIMER_RUN"):
        from importlib.machinery import PathFinder
        from importlib.util import module_from_spec

        _spec = PathFinder.find_spec("devtimer", [os.path.dirname(os.path.dirname(_here))])
        if _spec and _spec.loader and "devtimer" not in sys.modules:
            sys.modules["devtimer"] = module_from_spec(_spec)
            _spec.loader.exec_module(sys.modules["devtimer"])
        from devtimer._joining import join

        join(_modules_before)
