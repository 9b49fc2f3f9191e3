"""One CUDA graph for a network's per-window layers."""

import threading
from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[[Tensor, Tensor], Tensor]
"""From windows and their BatchNorm affines to log-odds."""
_WARM_UP_RUNS = 3  # libraries set themselves up and choose kernels in their first calls, which no graph may hold
_ONE_AT_A_TIME = threading.Lock()
"""Graphs share their device's random generator, and PyTorch may refuse a replay while another thread captures."""


class CapturedStep:
    """Captured at the first call. The BatchNorm affines are among its inputs, so once is enough."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._inputs: list[Tensor] = []

    def __call__(self, windows: Tensor, affines: Tensor) -> Tensor:
        with torch.cuda.device(windows.device):
            if not self._inputs:
                self._capture([windows.clone(), affines.expand(len(windows), -1, -1).clone()])
            for held, given in zip(self._inputs, (windows, affines), strict=True):
                held.copy_(given)
            with _ONE_AT_A_TIME:
                self._graph.replay()
            return self._odds.clone()

    def _capture(self, inputs: list[Tensor]) -> None:
        """On a stream of its own. PyTorch's default one for captures stays on the device where it was first used."""
        device = inputs[0].device
        stream = torch.cuda.Stream(device)
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_RUNS):
                self._step(*inputs)
        self._graph = torch.cuda.CUDAGraph()
        # The poll thread goes on using the GPU while a hot load captures.
        with _ONE_AT_A_TIME, torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._odds = self._step(*inputs)
        torch.cuda.current_stream(device).wait_stream(stream)
        self._inputs = inputs
