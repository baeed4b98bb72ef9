"""SHA-256 of bytes, files and JSON values."""

import hashlib
import json
from pathlib import Path

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)


def canonical(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def of_json(value: object) -> str:
    return of_bytes(canonical(value))


def of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def python_source(source: bytes) -> bytes:
    """Git may change line ends, which Python does not read."""
    return source.replace(b"\r\n", b"\n")


def files_under(folder: Path) -> list[Path]:
    """A folder's files in a fixed order, less the hidden ones and Python's caches."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part[0] == "." or part == "__pycache__" for part in path.relative_to(folder).parts)
    )


def of_path(path: Path) -> str:
    if not path.is_dir():
        return of_file(path)
    return of_json({file.relative_to(path).as_posix(): of_file(file) for file in files_under(path)})
