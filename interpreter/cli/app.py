"""What all commands share: options, progress bars, and how results and errors are printed."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ..api import Listener, system_errors
from ..diagnostics import CheckError
from ..errors import CajuError

PIPE_WIDTH = 160
INTERRUPTED = 130

app = typer.Typer(
    help="Preregistrations that run: check a protocol, lock it, run it, and verify the record.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[
    Path | None,
    typer.Argument(help="The protocol, or its folder. By default protocol.proto, else the only .proto file here."),
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Override a param. After the lock: say where a file has moved."),
]
RunDir = Annotated[Path | None, typer.Option(help="The record's folder, if it is not <protocol>.run beside the file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


DeviceOption = Annotated[Device, typer.Option(help="Where GPU kernels run.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"caju-dsl {version('caju-dsl')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def settings(pairs: Iterable[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals or found.setdefault(name.strip(), value) != value:
            raise typer.BadParameter(f"{pair!r} must be NAME=VALUE, with one value a name", param_hint="--set")
    return found


def show(as_json: bool, data: Callable[[], object], words: Callable[[], Iterable[Any]]) -> None:
    if as_json:
        print(json.dumps(data(), indent=1))
        return
    from rich.console import Console

    console = Console(width=None if sys.stdout.isatty() else PIPE_WIDTH, markup=False, emoji=False, highlight=False)
    with console.capture() as captured:
        for part in words():
            console.print(part, soft_wrap=isinstance(part, str))
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def refusals(as_json: bool) -> Iterator[None]:
    """Exit 1 with the cause. Whatever a kernel prints in here goes to stderr, which keeps JSON output whole."""
    try:
        with system_errors(), redirect_stdout(sys.stderr):
            yield
    except CajuError as error:
        found = error.findings.to_json() if isinstance(error, CheckError) else {}
        if as_json:
            print(json.dumps({"ok": False, "error": error.message, "fix": error.fix} | found, indent=1))
        print(error if found else f"error: {error}", file=sys.stderr)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        print("interrupted: what was committed stays, and the same command goes on from there", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None


@contextmanager
def progress_bars() -> Iterator[Listener]:
    """On stderr. In a pipe, a line for each step, and now and then during a long one."""
    from .bars import Bars, Lines

    with Bars() if sys.stderr.isatty() else Lines() as listener:
        yield listener
