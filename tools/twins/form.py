"""The ways in which PyTorch may do a race's work. The benchmark tries them, and takes the best."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
import torch._dynamo

from cxr_jax.base.cores import cores

torch._dynamo.config.recompile_limit = 64  # past it, PyTorch would fall back to eager


@dataclasses.dataclass(kw_only=True)
class Form:
    device: str
    dtype: torch.dtype
    rows: int  # in a batch. Training adds up the gradients of several
    threads: int = 1  # for one operation
    workers: int = 1  # batches at a time, as cxr-jax has with several CPU devices
    compiled: bool = False
    graph: bool = False  # replay a CUDA graph
    _map: Callable = dataclasses.field(default=map, init=False)

    def __str__(self) -> str:
        threads = f"{self.workers} x {self.threads} threads"
        how = "CUDA graph" if self.graph else threads
        return f"{'compiled' if self.compiled else 'eager'}, batch {self.rows}, {how}"

    def compile(self, function: Callable, dynamic: bool | None = False, **options) -> Callable:
        """For each shape apart, which gives the fastest code, unless `dynamic` is None."""
        if not self.compiled:
            return function
        return torch.compile(function, dynamic=dynamic, options=options)

    def each(self, function: Callable, *arrays: torch.Tensor) -> list:
        """The function's result for each batch of the arrays' rows."""

        def call(*batch: torch.Tensor) -> object:
            torch.set_num_threads(self.threads)
            return function(*batch)

        results = list(self._map(call, *(x.split(self.rows) for x in arrays)))
        torch.set_num_threads(cores())
        return results

    def ready(self, work: Callable[[], object]) -> Callable[[], object]:
        """Warms it up. To become a CUDA graph, it must not wait for the host."""
        if self.graph:
            return _graph(work)
        self._map = map  # the compiler is not safe in several threads
        work()
        if self.workers > 1:
            self._map = ThreadPoolExecutor(self.workers).map
        return work


def _graph(work: Callable[[], object]) -> Callable[[], object]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()
        work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        result = work()

    def replay() -> object:
        graph.replay()
        return result

    replay.work = work  # the graph reads the tensors that this keeps alive
    return replay
