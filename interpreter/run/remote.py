"""What runs in a worker's process. It is given blocks, and sees neither the data files nor the record."""

import pickle
import socket
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from caju_dsl import grammar, interpreter, kernels

from .. import hashing
from ..errors import CajuError
from ..plan.operations import OperandError
from .compute import NodeError, compute
from .parcel import Unpacker, pack_result
from .versions import versions

SAME_INSTALL = "nothing is lost: install the driver's caju-dsl and libraries on every node, and run again"


def installation() -> dict[str, str]:
    """Versions, less their build tags, and a hash of each of our packages. The ledger names the driver's alone."""
    found = {name: version.partition("+")[0] for name, version in versions().items()}
    for package in (grammar, interpreter, kernels):
        root = Path(package.__path__[0])
        sources = {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*.py")}
        digests = {name: hashing.of_bytes(hashing.python_source(source)) for name, source in sources.items()}
        found[package.__name__] = hashing.of_json(digests)
    return found


class Worker:
    def start(self, expected: dict[str, str], locked: bytes) -> str | None:
        """Gives the reason, if it refuses. Only plain values cross before the code is known to be the same."""
        own = installation()
        if others := [
            f"{name} is {own[name][:12]} there and {value[:12]} on the driver"
            for name, value in expected.items()
            if own.get(name, value) != value
        ]:
            return f"a worker on {socket.gethostname()} refuses to work, as it has other code: {'; '.join(others)}"
        self._kernels, self._held = pickle.loads(locked), ExitStack()
        self._held.enter_context(self._kernels.importable())
        self._unpacker = Unpacker(lambda: Path(self._held.enter_context(TemporaryDirectory(prefix="caju-files-"))))
        return None

    def compute(self, program: bytes | None, block: bytes) -> bytes:
        """With no program, the block belongs to the last one."""
        try:
            job = self._unpacker.unpack(program, block)
            return pack_result(job, *compute(job, self._kernels))
        except (CajuError, NodeError, OperandError, MemoryError, OSError) as error:
            return pickle.dumps(error)

    def close(self) -> None:
        self._held.close()
