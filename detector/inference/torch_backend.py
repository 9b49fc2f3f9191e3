"""A network under PyTorch: as it was written, or tuned where the tuned form proves itself against that."""

import copy
import logging
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from detector.errors import InputError
from detector.inference.backend import ChooseAffine
from detector.inference.cuda_graph import CapturedStep
from detector.inference.layers import SuppliedNorm, pack_linears
from detector.inference.temporal import TunedTemporal
from detector.networks.network import FlowNetwork, Network
from detector.networks.temporal import TemporalBranch
from detector.settings import Precision
from detector.windows.table import STRIDE, WINDOW

log = logging.getLogger(__name__)

_LARGE_NETWORK_PARAMETERS = 500_000
_BATCH_WINDOWS = {"gpu": 2048, "large": 64, "small": 256}  # on a CPU, what keeps a batch's activations in its cache
_PROBE_WINDOWS = 8
_TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.1}
"""In log-odds, for each unit of the probe's largest."""


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name.lower())
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"the device {name!r} is not available here; use auto, cpu, cuda or cuda:N") from error
    return device


class TorchBackend:
    """Floating point varies with a batch's shape, so every batch is padded to one size."""

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype | None = None) -> None:
        """With no `dtype`, the network runs as it was written."""
        self.dtype = dtype
        self.width = 1 if isinstance(network, FlowNetwork) else WINDOW
        path = f"tuned {str(dtype).removeprefix('torch.')}" if dtype else "plain float32"
        self.description = f"{device}, {path}"
        self._device = device
        self._network = copy.deepcopy(network).to(device).eval().requires_grad_(False)
        self._reads_means = dtype is not None and network.reads_only_means
        self._batch_flows = STRIDE * _batch_windows(network, device)
        self._batch_windows = self._batch_flows if self.width == 1 else _batch_windows(network, device)

        self._supply: Callable[[slice, Tensor], Tensor]
        for name, channels in network.norm_slices().items():
            self._network.set_submodule(name, SuppliedNorm(lambda *asked: self._supply(*asked), channels))
        if dtype is not None:
            _tune(self._network, dtype)
        is_captured = dtype is not None and device.type == "cuda"
        self._step = CapturedStep(self._per_window) if is_captured else self._per_window

    @torch.inference_mode()
    def odds(self, scaled: np.ndarray, members: np.ndarray, affines: np.ndarray, owners: np.ndarray) -> np.ndarray:
        flow_batches = _padded(self._tensor(scaled), self._batch_flows)
        encoded = torch.cat([self._network.per_flow(flows) for flows in flow_batches])
        all_affines = self._tensor(affines)
        member_batches = _padded(self._tensor(members), self._batch_windows)
        owner_batches = _padded(self._tensor(owners), self._batch_windows)
        odds = []
        for rows, owner in zip(member_batches, owner_batches, strict=True):
            if self._reads_means:
                windows = functional.embedding_bag(rows, encoded, mode="mean").unsqueeze(1)
            else:
                windows = functional.embedding(rows, encoded)
            odds.append(self._step(windows, all_affines if len(affines) == 1 else all_affines[owner]))
        return torch.cat(odds)[: len(members)].cpu().numpy()

    @torch.inference_mode()
    def observe(self, windows: np.ndarray, choose: ChooseAffine) -> np.ndarray:
        def supply(channels: slice, inputs: Tensor) -> Tensor:
            by_channel = inputs.movedim(1, -1).flatten(0, -2).float()
            mean = by_channel.mean(0)
            seen = torch.stack([mean, (by_channel - mean).square_().mean(0)])
            return self._tensor(choose(channels, seen.cpu().numpy())).unsqueeze(0)

        self._supply = supply
        return _log_odds(self._network(self._tensor(windows))).cpu().numpy()

    def _per_window(self, windows: Tensor, affines: Tensor) -> Tensor:
        self._supply = lambda channels, _: affines[:, :, channels]
        return _log_odds(self._network.per_window(windows))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)


@torch.inference_mode()
def best_backend(
    network: Network, features: int, affine: np.ndarray, device: torch.device, precision: Precision
) -> TorchBackend:
    """The quickest that scores some random windows as the plain network does."""
    plain = TorchBackend(network, device)
    flows = 0.5 * np.random.default_rng(0).standard_normal((_PROBE_WINDOWS * WINDOW, features), np.float32)
    members = np.arange(len(flows)).reshape(-1, plain.width)
    expected = plain.observe(flows[members], lambda channels, _: affine[:, channels])
    if precision == "plain" or not np.isfinite(expected).all():
        return plain
    for dtype in _dtypes(network, device, precision):
        try:
            tuned = TorchBackend(network, device, dtype)
            found = tuned.odds(flows, members, affine[None], np.zeros(len(members), np.int64))
            gap = np.abs(found - expected).max()
            if gap <= _TOLERANCE[dtype] * max(np.abs(expected).max(), 1):
                return tuned
            cause = f"its log-odds are off by {gap:.3g}"
        except (RuntimeError, AttributeError) as error:  # such as an operator that this build of PyTorch lacks
            cause = str(error).partition("\n")[0]
        log.warning("the tuned path in %s is not used: %s", dtype, cause)
    return plain


def _tune(network: Network, dtype: torch.dtype) -> None:
    for name, module in list(network.named_modules()):
        if isinstance(module, TemporalBranch):
            network.set_submodule(name, TunedTemporal(module, dtype))
    pack_linears(network)


def _batch_windows(network: Network, device: torch.device) -> int:
    if device.type == "cuda":
        return _BATCH_WINDOWS["gpu"]
    is_large = sum(each.numel() for each in network.parameters()) > _LARGE_NETWORK_PARAMETERS
    return _BATCH_WINDOWS["large" if is_large else "small"]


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
