"""The `caju-dsl` command."""

from . import studies, trials, inputs  # noqa: F401, I001 - each registers its commands, in the order of --help
from .app import app


def main() -> None:
    app(prog_name="caju-dsl")
