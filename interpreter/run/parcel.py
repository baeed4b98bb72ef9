"""A job as bytes, and its result.

All blocks of a pass share a program: the nodes, the values of the whole study and the files among those. A worker gets
it once. Nodes compare by identity, so blocks and results name them by position.
"""

import io
import pickle
import socket
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from caju_dsl.kernels.signature import Cells

from .. import hashing
from ..errors import RunError
from ..plan.graph import Node, upstream
from .arguments import FileMissingError, OutsideFile
from .calls import Tally
from .compute import Job
from .table import Table

MAX_SENT_FILE_BYTES = 64 << 20
CACHED_PROGRAMS = 4
# A path, its locked digest, and the files that it holds by their paths from its parent, unless they are too large.
_SentFile = tuple[Path, str, dict[str, bytes] | None]


class Packer:
    """The driver's end."""

    def __init__(self) -> None:
        self._program, self._lock = lru_cache(CACHED_PROGRAMS)(_program), threading.Lock()

    def pack(self, job: Job) -> tuple[bytes, bytes]:
        """The program, which is the same object for each block of a pass, and the block."""
        rows = {node: table for node, table in job.leaves.items() if node.type.axis}
        constants = tuple((node, table) for node, table in job.leaves.items() if node not in rows)
        with self._lock:
            program = self._program(tuple(job.steps), tuple(job.targets), tuple(rows), constants)
        return program, _dumps((list(rows.values()), job.block, job.device))


def _program(
    steps: tuple[Node, ...],
    targets: tuple[Node, ...],
    rows: tuple[Node, ...],
    constants: tuple[tuple[Node, Table], ...],
) -> bytes:
    # With every node's arguments written before it, pickle does not recurse through the graph.
    return _dumps((upstream([*steps, *targets]), steps, targets, rows, dict(constants)), _ProgramPickler)


class Unpacker:
    """The worker's end. `new_folder` makes a place for a file that was sent."""

    def __init__(self, new_folder: Callable[[], Path]) -> None:
        self._new_folder = new_folder
        self._files: dict[tuple[Path, str], OutsideFile] = {}

    def unpack(self, program: bytes | None, block: bytes) -> Job:
        if program:
            _, self._steps, self._targets, self._rows, self._constants = _ProgramUnpickler(program, self._file).load()
        tables, cells, device = pickle.loads(block)
        leaves = self._constants | dict(zip(self._rows, tables, strict=True))
        return Job(self._steps, leaves, self._targets, cells, device)

    def _file(self, sent: _SentFile) -> OutsideFile:
        path, digest, _ = sent
        if (path, digest) not in self._files:
            self._files[path, digest] = OutsideFile(path if _holds(path, digest) else self._copy(sent), digest)
        return self._files[path, digest]

    def _copy(self, sent: _SentFile) -> Path:
        path, digest, contents = sent
        if contents is None:
            message = f"the worker on {socket.gethostname()} does not have the locked {path}"
            limit = f"{MAX_SENT_FILE_BYTES >> 20} MiB"
            raise FileMissingError(
                message, f"over {limit} is not sent: put it at that path on every node, and run again"
            )
        folder = self._new_folder()
        for name, data in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        if not _holds(folder / path.name, digest):
            raise FileMissingError(f"{path} has changed since it was locked", "restore it, or append an amendment")
        return folder / path.name


def _holds(path: Path, digest: str) -> bool:
    try:
        return hashing.of_path(path) == digest
    except OSError:
        return False


def pack_result(job: Job, tables: list[Table], tally: Tally) -> bytes:
    dropped = {position: tally.dropped[node] for position, node in enumerate(job.steps) if node in tally.dropped}
    return _dumps((tables, dropped, tally.seconds))


def unpack_result(job: Job, data: bytes) -> tuple[list[Table], Tally]:
    """Raises what the worker sent in place of a result."""
    if isinstance(result := pickle.loads(data), Exception):
        raise result
    tables, dropped, seconds = result
    return tables, Tally({job.steps[position]: counts for position, counts in dropped.items()}, seconds)


class _ProgramPickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> _SentFile | None:
        if isinstance(value, Cells):
            raise pickle.PicklingError("a cohort's images are read through the driver's gate")
        if not isinstance(value, OutsideFile):
            return None
        files = list(hashing.files_under(value.path)) if value.path.is_dir() else [value.path]
        if sum(file.stat().st_size for file in files) > MAX_SENT_FILE_BYTES:
            return value.path, value.digest, None
        return value.path, value.digest, {f.relative_to(value.path.parent).as_posix(): f.read_bytes() for f in files}


class _ProgramUnpickler(pickle.Unpickler):
    def __init__(self, program: bytes, place: Callable[[_SentFile], OutsideFile]) -> None:
        super().__init__(io.BytesIO(program))
        self._place = place

    def persistent_load(self, sent: _SentFile) -> OutsideFile:
        return self._place(sent)


def _dumps(value: object, pickler: type[pickle.Pickler] = pickle.Pickler) -> bytes:
    try:
        pickler(stream := io.BytesIO(), protocol=5).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        fix = (
            "nothing is lost: run without Ray, or have kernels return arrays, plain data or objects that can be pickled"
        )
        raise RunError(f"a value cannot be sent between the driver and a worker: {error}", fix) from None
    return stream.getvalue()
