import os
import sys

if __name__ == "__main__":
    # `python -m` searches the current folder first, and a job's own modules often lie there.
    if "run" in sys.argv[1:3] and sys.path[0] == os.getcwd():
        del sys.path[0]
    from ._cli import main

    raise SystemExit(main())
