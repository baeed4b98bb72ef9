"""Durable writes, and JSON files that are validated on reading."""

import json
import os
import secrets
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match

from ..errors import RecordError

FORMAT = 1
PARTIAL = ".partial"
RESTORE = "restore the file from a copy; a damaged record cannot be repaired"
Json = dict[str, Any]


def write(path: Path, data: bytes) -> None:
    """Write, fsync, rename: after a crash the file is whole or absent."""
    make_folder(path.parent)
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        rename(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def rename(old: Path, new: Path) -> None:
    old.replace(new)
    _sync(new.parent)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        _sync(folder.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise RecordError(f"{path} is missing", RESTORE) from None


def pretty(value: object) -> bytes:
    text = json.dumps(value, indent=1, sort_keys=True, allow_nan=False, ensure_ascii=False)
    return f"{text}\n".encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape


def parse(data: bytes, schema: str, where: object) -> Json:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise RecordError(f"{where} is not valid JSON: {error}", RESTORE) from None
    if isinstance(value, dict) and isinstance(value.get("format"), int) and value["format"] > FORMAT:
        raise RecordError(f"{where} has format {value['format']}, and this release reads {FORMAT}", "upgrade caju-dsl")
    event = value.get("event") if schema == "ledger" and isinstance(value, dict) else None
    if fault := best_match(_validator(schema, event if isinstance(event, str) else None).iter_errors(value)):
        raise RecordError(f"{where} does not fit its schema at {fault.json_path}: {fault.message[:200]}", RESTORE)
    found: Json = value
    return found


def _items(validator: Any, items: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
    """A cohort may list half a million ids, which the general rule takes seconds over."""
    if items != {"type": "string"} or not isinstance(instance, list) or set(map(type, instance)) != {str}:
        yield from Draft202012Validator.VALIDATORS["items"](validator, items, instance, schema)


@cache
def _validator(name: str, event: str | None) -> Any:
    schema = json.loads(files(__package__).joinpath("schemas", f"{name}.json").read_bytes())
    if event:  # trying each event's rule on each line would take most of the time of `status`
        schema["allOf"] = [
            rule["then"] for rule in schema["allOf"] if rule["if"]["properties"]["event"]["const"] == event
        ]
    return validators.extend(Draft202012Validator, {"items": _items})(schema)  # type: ignore[no-untyped-call]
