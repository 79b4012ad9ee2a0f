"""What the benchmark scripts share. Importing it makes the checkout importable."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

_runtime = Path(sys.prefix, "lib", "libintelocl.so")
if _runtime.exists():
    os.environ.setdefault("OCL_ICD_FILENAMES", str(_runtime))

_missed = []


def resident_mb():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def verdict(case, figure, target, met):
    print(f"{'met   ' if met else 'MISSED'} {case}: {figure} (target: {target})", flush=True)
    if not met:
        _missed.append(case)


def finish():
    sys.exit(1 if _missed else 0)
