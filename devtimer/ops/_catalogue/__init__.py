"""The built-in operators, in opperf's 23 categories. Importing a module registers its own."""

from . import arrays, elementwise, linalg, networks, sampling, training  # noqa: F401
