"""The software and the processor that results depend on. They are logged, not enforced."""

import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

PACKAGES = ("caju-dsl", "numpy", "scipy", "numba", "torch", "triton", "scikit-learn", "pyarrow")


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "machine": platform.machine()}
    for name in PACKAGES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
