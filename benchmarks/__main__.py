"""`python -m benchmarks [NAME ...]` times each job beside its peer and prints one Markdown table."""

import importlib
import pkgutil
import sys
from pathlib import Path

from .harness import UnavailableError


def main() -> None:
    modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name[0] != "_"]
    print("| job | seconds | peer | peer's seconds | speed-up | note |\n|---|---|---|---|---|---|")
    for name in sys.argv[1:] or modules:
        try:
            for job, seconds, peer, peer_seconds, note in getattr(
                importlib.import_module(f"{__package__}.{name}"), "rows", list
            )():
                versus = f"{peer_seconds:.4g} | {peer_seconds / seconds:.1f}x" if peer_seconds else " | "
                print(f"| {job} | {seconds:.4g} | {peer} | {versus} | {note} |", flush=True)
        except UnavailableError as reason:
            print(f"| {name} | not run | | | | {reason} |", flush=True)


main()
