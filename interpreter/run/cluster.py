"""Computes blocks on a Ray cluster."""

from typing import Any


def on_ray(address: str | None, workers: int | None) -> Any:
    raise NotImplementedError
