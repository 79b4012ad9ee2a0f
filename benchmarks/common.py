"""What the benchmark scripts share. Importing it makes the checkout importable."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

_runtime = Path(sys.prefix, "lib", "libintelocl.so")
if _runtime.exists():
    os.environ.setdefault("OCL_ICD_FILENAMES", str(_runtime))

SIMULATED = "CUDASIM_KIND" in os.environ
_missed = []


def resident_mb():
    """Without the pages of mapped files, which the kernel may drop at any time."""
    resident, of_files = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    return (resident - of_files) * os.sysconf("SC_PAGE_SIZE") / 1e6


def verdict(case, figure, target, met):
    """`met` is None if the figure's own error reaches across the target."""
    word = "unsure" if met is None else "met" if met else "MISSED"
    print(f"{word:6} {case}: {figure} (target: {target})", flush=True)
    if word == "MISSED":
        _missed.append(case)


def finish():
    sys.exit(1 if _missed else 0)
