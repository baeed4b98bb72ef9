"""Where one network's batches run: directly on a CPU, or on a CUDA stream of their own, replayed from graphs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


class Lane:
    def entered(self) -> AbstractContextManager[Any]:
        """Work inside this context is ordered with the batches."""
        return nullcontext()

    def run(self, step: Callable[[Tensor], None], cells: Tensor) -> None:
        step(cells)


class GraphLane(Lane):
    """A step must leave its results in tensors that outlive it, and never wait for the device."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.stream.wait_stream(torch.cuda.current_stream())
        # By name, since a bound method would make a cycle, and a graph that is collected during a capture breaks it.
        self.inputs: dict[tuple[str, int], Tensor] = {}
        self.graphs: dict[tuple[str, int], torch.cuda.CUDAGraph] = {}

    def entered(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self.stream)

    def run(self, step: Callable[[Tensor], None], cells: Tensor) -> None:
        key = step.__name__, len(cells)
        with self.entered():
            if key not in self.inputs:
                # The first batch of each size runs directly: compiling and planning cannot be captured.
                self.inputs[key] = cells.clone()
                step(self.inputs[key])
                return
            if key not in self.graphs:
                self.graphs[key] = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self.graphs[key], stream=self.stream, capture_error_mode="thread_local"):
                    step(self.inputs[key])
            self.inputs[key].copy_(cells)
            self.graphs[key].replay()
