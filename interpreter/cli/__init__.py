"""The `caju-dsl` command."""

import atexit
import gc
import sys

from . import inputs, studies, trials  # noqa: F401 - each registers its commands
from .app import app

QUICK = ("check", "diff", "status")


def main() -> None:
    if any(word in QUICK for word in sys.argv[1:2]):  # collecting garbage would be a sixth of their time
        gc.disable()
        atexit.register(gc.freeze)
    app(prog_name="caju-dsl")
