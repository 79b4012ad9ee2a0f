"""Makes a Python process record. `devtimer run` and the gate put this folder on PYTHONPATH.

The process may have another version of Python, down to 2, and may not have devtimer installed.
So this file keeps to old syntax, and loads the package that it lies in.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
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
    # A subinterpreter runs this file again, and its process records already.
    _is_main = getattr(sys.modules.get("_thread"), "_is_main_interpreter", lambda: True)()
    _is_wanted = os.environ.get("_DEVTIMER_RUN") or os.environ.get("_DEVTIMER_JOB_GATE")
    if sys.version_info >= (3, 10) and _is_main and _is_wanted:
        # The standard library comes first meanwhile, since PYTHONPATH may have namesakes.
        _library = os.path.dirname(os.__file__)
        _before_it = sys.path[: sys.path.index(_library) if _library in sys.path else 0]
        _modules_before, _path = set(sys.modules), sys.path[:]
        sys.path[:] = _path[len(_before_it) :] + _before_it
        try:
            from importlib.machinery import PathFinder
            from importlib.util import module_from_spec

            _spec = PathFinder.find_spec("devtimer", [os.path.dirname(os.path.dirname(_here))])
            if _spec and _spec.loader and "devtimer" not in sys.modules:
                sys.modules["devtimer"] = module_from_spec(_spec)
                _spec.loader.exec_module(sys.modules["devtimer"])
            from devtimer._joining import join

            join(_modules_before, _before_it)
        finally:
            sys.path[:] = _path
