"""Whether a device gives the CPU's answers, and how quickly. It uses untrained networks, so it needs no model."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from detector.errors import InputError
from detector.inference.backend import Backend
from detector.inference.choosing import TOLERANCE, best_backend, choose_device
from detector.networks import NO_CLASSIFIER, build_network
from detector.networks.network import Network
from detector.settings import Precision
from detector.windows.table import STRIDE, WINDOW

_FEATURES = 46
_CHECKED_WINDOWS = 64
_TIMED_WINDOWS = {"cpu": 256, "cuda": 65_536}
_TIMED_ROUNDS = 3


def self_test(device_name: str) -> Iterator[str]:
    """A line for each finding. Raises at the first fault."""
    device = choose_device(device_name)
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "the processor"
    yield f"{device} is {card}, with PyTorch {torch.__version__}"
    for name in (NO_CLASSIFIER, "set-net", "h-net", "tch-net"):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            network = build_network(name, _FEATURES, WINDOW).eval()
        tuned = _backend(network, device, "auto")
        _check(name, network, tuned)
        if device.type == "cuda":
            _check_hot_load(name, network, tuned, device)
        if name != NO_CLASSIFIER:
            count = _TIMED_WINDOWS.get(device.type, _TIMED_WINDOWS["cpu"])
            rate, plain_rate = (
                count / _seconds(each, network, count) for each in (tuned, _backend(network, device, "plain"))
            )
            one_window_ms = 1000 * _seconds(tuned, network, 1)
            yield (
                f"{name} on {tuned.description} gives the CPU's scores in any batch: {rate:,.0f} windows/s, "
                f"{rate / plain_rate:.1f} times plain PyTorch, and one window in {one_window_ms:.2f} ms"
            )


def _backend(network: Network, device: torch.device, precision: Precision) -> Backend:
    return best_backend(network, _FEATURES, _affine(network), device, precision)


def _affine(network: Network) -> np.ndarray:
    return np.repeat(np.array([[1], [0]], np.float32), network.norm_channels(), axis=1)


def _odds(backend: Backend, network: Network, flows: np.ndarray, first: int, count: int) -> np.ndarray:
    members = STRIDE * np.arange(first, first + count)[:, None] + np.arange(WINDOW)
    return backend.odds(backend.encode(flows), members, _affine(network)[None], np.zeros(count, np.int64))


def _flows(windows: int) -> np.ndarray:
    return np.random.default_rng(2).standard_normal((STRIDE * windows + WINDOW, _FEATURES), np.float32)


def _check(name: str, network: Network, tuned: Backend) -> None:
    flows = _flows(8 * _CHECKED_WINDOWS)
    expected = _odds(_backend(network, torch.device("cpu"), "plain"), network, flows, 0, _CHECKED_WINDOWS)
    found = _odds(tuned, network, flows, 0, 8 * _CHECKED_WINDOWS if "cuda" in tuned.description else _CHECKED_WINDOWS)
    gap = np.abs(found[:_CHECKED_WINDOWS] - expected).max()
    if not gap <= max(TOLERANCE.values()) * max(np.abs(expected).max(), 1):
        raise InputError(f"{name} on {tuned.description} is off by {gap:.3g} in log-odds; use --precision plain")
    if not np.array_equal(_odds(tuned, network, flows, 5, 3), found[5:8]):
        raise InputError(
            f"{name} on {tuned.description} scores a window differently in another batch; use --device cpu"
        )


def _check_hot_load(name: str, network: Network, serving: Backend, device: torch.device) -> None:
    """A worker goes on scoring while another thread captures the next model."""
    flows = _flows(_CHECKED_WINDOWS)
    expected = _odds(serving, network, flows, 0, _CHECKED_WINDOWS)
    with ThreadPoolExecutor(1) as thread:
        loading = thread.submit(_backend, network, device, "auto")
        try:
            is_sound = True
            while not loading.done():
                is_sound &= np.array_equal(_odds(serving, network, flows, 0, _CHECKED_WINDOWS), expected)
            is_sound &= loading.result().description == serving.description
        except RuntimeError:
            is_sound = False
    if not is_sound:
        raise InputError(
            f"{name} cannot be hot-loaded under traffic with this PyTorch; upgrade it, or use --precision plain"
        )


def _seconds(backend: Backend, network: Network, windows: int) -> float:
    flows = _flows(windows)
    times = []
    for _ in range(_TIMED_ROUNDS):
        began = time.perf_counter()
        _odds(backend, network, flows, 0, windows)
        times.append(time.perf_counter() - began)
    return min(times)
