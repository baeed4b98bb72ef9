"""The `caju-dsl` command."""

from . import inputs, studies  # noqa: F401 - each registers its commands
from .app import app


def main() -> None:
    app(prog_name="caju-dsl")
