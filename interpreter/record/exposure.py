"""The per-user log of opened truth, which tells a later study that its truth has been seen before."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from .. import hashing
from ..errors import CajuError, RecordError
from . import files, ledger
from .files import Json

# Units by the hash of their truth. None: the hash is one unit's alone, whatever that unit is called.
Truth = Mapping[str, list[str] | None]


def _folder() -> Path:
    return user_state_path("caju-dsl") / "exposure"


def note(truth: Truth, opening: Json) -> None:
    """`opening` says which run opened which cohort. Noting the same opening again replaces its entry."""
    name, entry = hashing.of_json([opening["run"], opening["cohort"]]), opening | {"time": ledger.now()}
    for digest, units in truth.items():
        try:
            files.write(_folder() / digest / f"{name}.json", hashing.canonical(entry | {"units": units}))
        except OSError as error:
            message = f"the exposure log in {_folder()} cannot be written: {error.strerror}"
            fix = "nothing is lost: free some space, or set XDG_STATE_HOME to a folder that you can write"
            raise CajuError(message, fix) from None


def earlier(truth: Truth, own_run: str | None = None) -> list[Json]:
    """Other runs' openings of this truth, each with the number of these units that it saw."""
    found: dict[str, Json] = {}
    for digest, units in truth.items():
        for path in (_folder() / digest).glob("*.json"):
            with suppress(RecordError):  # not an entry of ours
                entry = files.parse(files.read(path), "exposure", path)
                shared = len(set(units).intersection(entry["units"])) if units and entry["units"] else 1
                if shared and entry["run"] != own_run:
                    found.setdefault(path.name, entry | {"units": 0})["units"] += shared
    return sorted(found.values(), key=lambda entry: entry["time"])
