"""One CUDA graph for a network's per-window layers."""

from collections.abc import Callable

import torch
from torch import Tensor


class CapturedStep:
    """Captured at the first call. The BatchNorm affines are among its inputs, so once is enough."""

    def __init__(self, step: Callable[[Tensor, Tensor], Tensor]) -> None:
        self._step = step
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []

    def __call__(self, windows: Tensor, affines: Tensor) -> Tensor:
        with torch.cuda.device(windows.device):
            if not self._inputs:
                self._inputs = [windows.clone(), affines.expand(len(windows), -1, -1).clone()]
                self._step(*self._inputs)  # libraries set themselves up at their first call, which no graph may hold
                # The poll thread goes on using the GPU while a hot load captures.
                with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                    self._odds = self._step(*self._inputs)
            for held, given in zip(self._inputs, (windows, affines), strict=True):
                held.copy_(given)
            self._graph.replay()
            return self._odds.clone()
