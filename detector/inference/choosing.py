"""Chooses a device that works, and the quickest backend that proves itself against the network as it was written."""

import logging
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import torch

from detector.errors import InputError
from detector.inference.backend import Backend
from detector.inference.h_net_backend import HNetBackend
from detector.inference.set_net_backend import SetNetBackend
from detector.inference.torch_backend import TorchBackend
from detector.networks.network import ContextNetwork, Network
from detector.networks.set_net import SetNet
from detector.networks.temporal import TemporalBranch
from detector.settings import Precision
from detector.windows.table import WINDOW

log = logging.getLogger(__name__)

_PROBE_WINDOWS = 8
TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.1}
"""In log-odds, for each unit of the probe's largest."""
CPU = torch.device("cpu")


@cache
def choose_device(name: str = "auto") -> torch.device:
    """A GPU has its index, so that every thread means the same one."""
    if name != "auto":
        try:
            return _working(name.lower())
        except Exception as error:  # drivers and PyTorch's builds fail in many ways
            raise InputError(
                f"the device {name!r} is not available here ({cause_of(error)}); use auto, cpu, cuda or cuda:N"
            ) from error
    try:
        return _working("cuda") if torch.cuda.is_available() else CPU
    except Exception as error:
        log.warning("using the CPU, since this PyTorch cannot run on the GPU: %s", cause_of(error))
        return CPU


def cause_of(error: Exception) -> str:
    return str(error).partition("\n")[0][:200] or type(error).__name__


@torch.inference_mode()
def best_backend(
    network: Network, features: int, affine: np.ndarray, device: torch.device, precision: Precision
) -> Backend:
    plain = TorchBackend(network, device)
    if precision == "plain":
        return plain
    # A graph that replays nothing still holds the answer to its first input, so there is a second.
    probes = [
        0.5 * np.random.default_rng(seed).standard_normal((_PROBE_WINDOWS * WINDOW, features), np.float32)
        for seed in (0, 1)
    ]
    members = np.arange(_PROBE_WINDOWS * WINDOW).reshape(-1, plain.width)

    def odds_by(backend: Backend, flows: np.ndarray, rows: np.ndarray = members) -> np.ndarray:
        return backend.odds(backend.encode(flows), rows, affine[None], np.zeros(len(rows), np.int64))

    def plain_odds(flows: np.ndarray) -> np.ndarray:
        if isinstance(network, ContextNetwork):
            return odds_by(plain, flows)
        return plain.observe(flows[members], lambda channels, _: affine[:, channels])  # a large one is slow when padded

    expected = np.stack([plain_odds(flows) for flows in probes])
    if not np.isfinite(expected).all():
        return plain

    for dtype, build in _candidates(network, device, precision):
        try:
            backend = build()
            found = np.stack([odds_by(backend, flows) for flows in probes])
            is_compiled = not isinstance(backend, TorchBackend)
            gap = np.abs(found - expected).max()
            if not gap <= TOLERANCE[dtype] * max(np.abs(expected).max(), 1):
                cause = f"its log-odds are off by {gap:.3g}"
            elif is_compiled and _depends_on_place(partial(odds_by, backend), probes[0], members):
                cause = "this machine's matrix products depend on a flow's place in its batch"
            else:
                return backend
        except Exception as error:  # such as an operator that this build of PyTorch lacks
            cause = cause_of(error)
        log.warning("a tuned path in %s is not used: %s", dtype, cause)
    return plain


def _depends_on_place(
    odds_of: Callable[[np.ndarray, np.ndarray], np.ndarray], flows: np.ndarray, members: np.ndarray
) -> bool:
    """The same windows are scored again, many times over, with their flows the other way round."""
    repeats = 2 * WINDOW
    moved = odds_of(flows[::-1], np.tile(len(flows) - 1 - members, (repeats, 1)))
    return not np.array_equal(moved, np.concatenate([odds_of(flows, members)] * repeats))


def _working(name: str) -> torch.device:
    """A card that this build of PyTorch has no kernels for is still listed, so it is made to multiply."""
    ones = torch.ones(2, 2, device=name)
    (ones @ ones).relu().cpu()
    if ones.device.type == "cuda":
        # By default cuDNN rounds float32 to TF32's 10 bits, and the reference would be no finer than float16.
        torch.backends.cudnn.allow_tf32 = False
    return ones.device


def _candidates(
    network: Network, device: torch.device, precision: Precision
) -> Iterator[tuple[torch.dtype, Callable[[], Backend]]]:
    """The quickest first. Only the temporal branch is large enough to gain from half precision."""
    dtypes = [torch.float32]
    if precision == "auto" and any(isinstance(module, TemporalBranch) for module in network.modules()):
        if device.type == "cuda":
            dtypes.insert(0, torch.float16)
        elif device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)():
            dtypes.insert(0, torch.bfloat16)
    if device.type == "cpu" and HNetBackend.can_run(network):
        yield torch.float32, partial(HNetBackend, network)
    if device.type == "cpu" and type(network) is SetNet:
        yield torch.float32, partial(SetNetBackend, network)
    for is_captured in (True, False) if device.type == "cuda" else (False,):
        yield from ((dtype, partial(TorchBackend, network, device, dtype, is_captured)) for dtype in dtypes)
