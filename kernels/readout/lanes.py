"""Where one network's batches run, in order and beside the other networks': a CPU thread or a CUDA stream."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor


class ThreadLane:
    """One thread does all of a network's sums, since the way several would split them changes the bits."""

    def __init__(self) -> None:
        self.worker = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,))
        self.last: Future[None] | None = None

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Work inside this context follows the batches so far."""
        if self.last is not None:
            self.last.result()
        yield

    def run(self, step: Callable[[Tensor], None], cells: Tensor) -> None:
        with self.entered():
            self.last = self.worker.submit(step, cells)


class GraphLane:
    """Replays each step from a CUDA graph, so a step must write to tensors that outlive it and never wait."""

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
