"""A network on its device: plain, or tuned where the tuned form proves itself against the plain one."""

import copy
import logging
from collections.abc import Callable, Iterator
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from detector.inference.layers import SuppliedNorm, pack_linears
from detector.inference.temporal import TunedTemporal
from detector.networks.network import FlowNetwork, Network
from detector.networks.tch_net import TCHNet
from detector.networks.temporal import TemporalBranch
from detector.scoring.windows import WINDOW

log = logging.getLogger(__name__)

Precision = Literal["auto", "float32", "plain"]
Supply = Callable[[slice, Tensor], Tensor]
"""From a BatchNorm layer's channels and its input, its scales and shifts (B or 1, 2, channels)."""
_LARGE_NETWORK_PARAMETERS = 500_000
_PROBE_WINDOWS = 8
_TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.1}
"""In log-odds, for each unit of the probe's largest."""


class Engine:
    """Floating point varies with a batch's shape, so every batch is padded to one size."""

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype | None = None) -> None:
        """With no `dtype`, the network runs as it was written."""
        self.network, self.dtype = copy.deepcopy(network).to(device).eval().requires_grad_(False), dtype
        self.width = 1 if isinstance(network, FlowNetwork) else WINDOW
        self._supply: Supply
        is_large, start = sum(each.numel() for each in network.parameters()) > _LARGE_NETWORK_PARAMETERS, 0
        windows = 2048 if device.type == "cuda" else 64 if is_large else 256
        self._batch_flows, self._batch_windows = 4 * windows, 4 * windows if self.width == 1 else windows
        for name, layer in network.norm_layers().items():
            channels = slice(start, start := start + layer.num_features)
            self.network.set_submodule(name, SuppliedNorm(lambda *asked: self._supply(*asked), channels))
        self._reads_means, self._graph = False, None
        if dtype is None:
            return
        if isinstance(self.network, TCHNet):
            branches = self.network.branches
            self._reads_means = not any(isinstance(branch, TemporalBranch) for branch in branches)
            for place, branch in enumerate(branches):
                branches[place] = TunedTemporal(branch, dtype) if isinstance(branch, TemporalBranch) else branch
        pack_linears(self.network)
        if device.type == "cuda":
            self._graph = _Graph(self._per_window)

    def odds(self, scaled: Tensor, members: Tensor, affines: Tensor, owners: Tensor) -> Tensor:
        """For windows `members` of the flows `scaled`, each with the scales and shifts `affines[owners]`."""
        encoded = torch.cat([self.network.per_flow(each) for each in _padded(scaled, self._batch_flows)])
        odds = []
        for rows, owner in zip(*(_padded(each, self._batch_windows) for each in (members, owners)), strict=True):
            if self._reads_means:
                windows = functional.embedding_bag(rows, encoded, mode="mean").unsqueeze(1)
            else:
                windows = functional.embedding(rows, encoded)
            odds.append((self._graph or self._per_window)(windows, affines if len(affines) == 1 else affines[owner]))
        return torch.cat(odds)[: len(members)]

    def odds_at_once(self, windows: Tensor, supply: Supply) -> Tensor:
        """As one batch, for a `supply` that looks at each layer's input."""
        self._supply = supply
        return _log_odds(self.network(windows))

    def _per_window(self, windows: Tensor, affines: Tensor) -> Tensor:
        self._supply = lambda channels, _: affines[:, :, channels]
        return _log_odds(self.network.per_window(windows))


class _Graph:
    """One CUDA graph, captured at the first call. The statistics are among its inputs, so once is enough."""

    def __init__(self, step: Callable[[Tensor, Tensor], Tensor]) -> None:
        self._step, self._graph = step, torch.cuda.CUDAGraph()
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


@torch.inference_mode()
def best_engine(network: Network, features: int, affine: Tensor, precision: Precision) -> Engine:
    """The quickest that scores some random windows as the plain network does. `affine` is on the device."""
    device, generator = affine.device, torch.Generator().manual_seed(0)
    plain = Engine(network, device)
    flows = (0.5 * torch.randn(_PROBE_WINDOWS * WINDOW, features, generator=generator)).to(device)
    members = torch.arange(len(flows), device=device).view(-1, plain.width)
    expected = plain.odds_at_once(flows[members], lambda channels, _: affine[None, :, channels])
    for dtype in [] if precision == "plain" or not expected.isfinite().all() else _dtypes(network, device, precision):
        try:
            tuned = Engine(network, device, dtype)
            found = tuned.odds(flows, members, affine[None], 0 * members[:, 0])
            if (gap := float((found - expected).abs().max())) <= _TOLERANCE[dtype] * max(
                float(expected.abs().max()), 1
            ):
                return tuned
            cause = f"its log-odds are off by {gap:.3g}"
        except (RuntimeError, AttributeError) as error:  # such as an operator that this build of PyTorch lacks
            cause = str(error).partition("\n")[0]
        log.warning("the tuned path in %s is not used: %s", dtype, cause)
    return plain


def _dtypes(network: Network, device: torch.device, precision: Precision) -> list[torch.dtype]:
    """Only the temporal branch is large enough to gain from half precision."""
    if precision != "auto" or not any(isinstance(module, TemporalBranch) for module in network.modules()):
        return [torch.float32]
    if device.type == "cuda":
        return [torch.float16, torch.float32]
    has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return [torch.bfloat16, torch.float32] if has_bfloat16 and device.type == "cpu" else [torch.float32]


def _padded(rows: Tensor, size: int) -> Iterator[Tensor]:
    for batch in rows.split(size):
        yield batch if len(batch) == size else torch.cat([batch, batch.new_zeros(size - len(batch), *batch.shape[1:])])


def _log_odds(logits: Tensor) -> Tensor:
    return logits[:, 1] - logits[:, 0]
