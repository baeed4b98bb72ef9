"""`sealed/`: files named by the SHA-256 of their bytes."""

from pathlib import Path

from .. import hashing
from ..errors import RecordError
from . import files

FOLDER = "sealed"


class Store:
    def __init__(self, record: Path) -> None:
        self.folder = record / FOLDER

    def put(self, data: bytes) -> str:
        digest = hashing.of_bytes(data)
        files.write(self.folder / digest, data)
        return digest

    def get(self, digest: str) -> bytes:
        path = self.folder / digest
        fix = "restore it from a copy: what is sealed is never computed again, unless an amendment replaces it"
        if not path.is_file():
            raise RecordError(f"the sealed file {path} is missing", fix)
        data = path.read_bytes()
        if hashing.of_bytes(data) != digest:
            raise RecordError(f"the sealed file {path} was changed: it no longer has its hash", fix)
        return data

    def names(self) -> set[str]:
        return {path.name for path in self.folder.glob("*")}
