"""A network under PyTorch: as it was written, or tuned."""

import copy
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from detector.inference.backend import ChooseAffine
from detector.inference.cuda_graph import CapturedStep, Step
from detector.inference.layers import AffineSource, SuppliedNorm, pack_linears
from detector.inference.temporal import TunedTemporal
from detector.networks.network import ContextNetwork, FlowNetwork, Network
from detector.networks.temporal import TemporalBranch
from detector.windows.table import STRIDE, WINDOW

_LARGE_NETWORK_PARAMETERS = 500_000
_BATCH_WINDOWS = {"gpu": 2048, "large": 64, "small": 256}  # on a CPU, what keeps a batch's activations in its cache
_SMALL_GPU_BATCH = 32
_MOST_SMALL_BATCHES = 4
_COMPARED_WINDOWS = 512


class TorchBackend:
    """Floating point varies with a batch's shape, so every batch is padded to one size.

    On a GPU, a few windows take a small batch instead, if that gives the very same numbers as the large one.
    """

    def __init__(
        self, network: Network, device: torch.device, dtype: torch.dtype | None = None, is_captured: bool = False
    ) -> None:
        """With no `dtype`, the network runs as it was written."""
        self.dtype = dtype
        self.width = 1 if isinstance(network, FlowNetwork) else WINDOW
        path = f"tuned {str(dtype).removeprefix('torch.')}" if dtype else "plain float32"
        self.description = f"{device}, {path}{' in a CUDA graph' * is_captured}"
        self._device = device
        self._network = copy.deepcopy(network).to(device).eval().requires_grad_(False)
        self._reads_means = dtype is not None and network.reads_only_means
        self._affines = AffineSource()
        for name, channels in network.norm_slices().items():
            self._network.set_submodule(name, SuppliedNorm(self._affines, channels))
        if dtype is not None:
            _tune(self._network, dtype)
        # Nothing that the backend holds refers back to it, so its GPU memory is freed as soon as it is retired.
        step = partial(_per_window, self._network, self._affines)
        sizes = [_batch_windows(network, device), *([_SMALL_GPU_BATCH] if is_captured else [])]
        self._steps: dict[int, Step] = {size: CapturedStep(step) if is_captured else step for size in sizes}
        self._is_settled = len(sizes) == 1

    def encode(self, scaled: np.ndarray) -> np.ndarray:
        """The per-flow layers run in `odds`, so that their output need not leave the device."""
        return scaled

    @torch.inference_mode()
    def odds(self, scaled: np.ndarray, members: np.ndarray, affines: np.ndarray, owners: np.ndarray) -> np.ndarray:
        if not self._is_settled:
            self._settle_sizes(scaled.shape[1], affines[:1])
        smallest = min(self._steps)
        is_few = len(members) <= _MOST_SMALL_BATCHES * smallest
        return self._odds(smallest if is_few else max(self._steps), scaled, members, affines, owners)

    @torch.inference_mode()
    def observe(self, windows: np.ndarray, choose: ChooseAffine) -> np.ndarray:
        device = self._device

        def supply(channels: slice, inputs: Tensor) -> Tensor:
            by_channel = inputs.movedim(1, -1).flatten(0, -2).float()
            mean = by_channel.mean(0)
            seen = torch.stack([mean, (by_channel - mean).square_().mean(0)])
            return torch.from_numpy(choose(channels, seen.cpu().numpy())).to(device).unsqueeze(0)

        with self._affines.supplying(supply):
            return _log_odds(self._network(self._tensor(windows))).cpu().numpy()

    @torch.inference_mode()
    def family_logits(self, windows: np.ndarray, affine: np.ndarray) -> np.ndarray:
        assert isinstance(self._network, ContextNetwork)
        affines = self._tensor(affine[None])
        with self._affines.supplying(lambda channels, _: affines[:, :, channels]):
            batches = [self._network.family_logits(each) for each in _padded(self._tensor(windows), _SMALL_GPU_BATCH)]
        return torch.cat(batches)[: len(windows)].cpu().numpy()

    def _odds(
        self, size: int, scaled: np.ndarray, members: np.ndarray, affines: np.ndarray, owners: np.ndarray
    ) -> np.ndarray:
        batch_flows = STRIDE * size
        batch_windows = batch_flows if self.width == 1 else size
        encoded = torch.cat([self._network.per_flow(flows) for flows in _padded(self._tensor(scaled), batch_flows)])
        all_affines = self._tensor(affines)
        member_batches = _padded(self._tensor(members), batch_windows)
        owner_batches = _padded(self._tensor(owners), batch_windows)
        odds = []
        for rows, owner in zip(member_batches, owner_batches, strict=True):
            if self._reads_means:
                windows = functional.embedding_bag(rows, encoded, mode="mean").unsqueeze(1)
            else:
                windows = functional.embedding(rows, encoded)
            odds.append(self._steps[size](windows, all_affines if len(affines) == 1 else all_affines[owner]))
        return torch.cat(odds)[: len(members)].cpu().numpy()

    def _settle_sizes(self, features: int, affines: np.ndarray) -> None:
        """Captures both graphs now, and gives the small one up if any window would score differently in it."""
        self._is_settled = True
        flows = np.random.default_rng(0).standard_normal((_COMPARED_WINDOWS * self.width, features), np.float32)
        members = np.arange(len(flows)).reshape(-1, self.width)
        large, small = (
            self._odds(size, flows, members, affines, np.zeros(len(members), np.int64)) for size in self._steps
        )
        if np.array_equal(large, small):
            self.description += f", with batches of {min(self._steps)} for a few windows"
        else:
            del self._steps[min(self._steps)]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self._device)


def _per_window(network: Network, source: AffineSource, windows: Tensor, affines: Tensor) -> Tensor:
    with source.supplying(lambda channels, _: affines[:, :, channels]):
        return network.odds(windows) if isinstance(network, ContextNetwork) else _log_odds(network.per_window(windows))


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


def _padded(rows: Tensor, size: int) -> Iterator[Tensor]:
    for batch in rows.split(size):
        yield batch if len(batch) == size else torch.cat([batch, batch.new_zeros(size - len(batch), *batch.shape[1:])])


def _log_odds(logits: Tensor) -> Tensor:
    return logits[:, 1] - logits[:, 0]
