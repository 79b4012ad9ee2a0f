"""The machine and the versions, for reports and saved files."""

from __future__ import annotations

import platform

from ._version import __version__


def environment() -> dict[str, str]:
    return {
        "devtimer": __version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "host": platform.node(),
    }
