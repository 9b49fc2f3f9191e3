"""The tuned paths. The CUDA graph is tested here with a stand-in; `driftgate doctor --device cuda` tests a real one."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from detector.compiling import compiled
from detector.errors import InputError
from detector.inference import choosing, cuda_graph
from detector.inference.encoded_flows import EncodedFlows
from detector.inference.h_net_backend import HNetBackend
from detector.inference.kernels import affine_and_gelu
from detector.inference.scorer import Scorer
from detector.inference.self_test import self_test
from detector.inference.torch_backend import TorchBackend
from detector.networks import NO_CLASSIFIER, build_network

CPU = torch.device("cpu")
FEATURES = 46
NETWORKS = [NO_CLASSIFIER, "set-net", "h-net", "tch-net"]


def network_named(name):
    torch.manual_seed(0)
    return build_network(name, FEATURES, 32).eval()


def affine_of(network):
    return np.repeat(np.array([[1], [0]], np.float32), network.norm_channels(), axis=1)


def flows_of(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, FEATURES), np.float32)


def odds_of(backend, network, flows):
    members = np.arange(len(flows)).reshape(-1, 32)
    return backend.odds(backend.encode(flows), members, affine_of(network)[None], np.zeros(len(members), np.int64))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        self.calls.append((operator, arguments, options or {}, result))
        return result


class StandInGraph:
    """Like a CUDA graph, it repeats the captured operators on the captured memory, and runs no Python of the step."""

    def replay(self):
        for operator, arguments, options, result in self.calls:
            again = operator(*arguments, **options)
            for held, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if isinstance(held, torch.Tensor) and held.data_ptr() != new.data_ptr():
                    held.copy_(new)


@pytest.fixture
def stand_in(monkeypatch):
    """`torch.cuda` as `CapturedStep` sees it, and captured backends as the candidates."""
    streams = []

    @contextmanager
    def graph(captured, stream, capture_error_mode):
        streams.append(stream)
        with Recorder() as recorder:
            yield
        captured.calls = recorder.calls

    def stream(device):
        return SimpleNamespace(device=device, wait_stream=lambda other: None)

    cuda = SimpleNamespace(
        CUDAGraph=StandInGraph,
        graph=graph,
        Stream=stream,
        current_stream=stream,
        stream=nullcontext,
        device=nullcontext,
    )
    monkeypatch.setattr(cuda_graph, "torch", SimpleNamespace(cuda=cuda))

    def candidates(network, device, precision):
        yield torch.float32, lambda: TorchBackend(network, device, torch.float32, is_captured=True)

    monkeypatch.setattr(choosing, "_candidates", candidates)
    return streams


@pytest.mark.parametrize("name", NETWORKS)
def test_a_captured_network_answers_for_new_inputs(stand_in, name):
    network = network_named(name)
    backend = choosing.best_backend(network, FEATURES, affine_of(network), CPU, "auto")
    assert "CUDA graph" in backend.description
    assert len({id(stream) for stream in stand_in}) == len(stand_in) == 2
    flows = flows_of(5 * 32, seed=7)
    expected = odds_of(TorchBackend(network, CPU), network, flows)
    np.testing.assert_allclose(odds_of(backend, network, flows), expected, atol=1e-3)


def test_no_graph_is_replayed_while_another_thread_captures(stand_in, monkeypatch):
    serving = cuda_graph.CapturedStep(torch.add)
    ones = torch.ones(1, 1, 1)
    serving(ones, ones)
    capturing, replayed = threading.Event(), threading.Event()
    overlaps = []

    @contextmanager
    def slow_capture(captured, **options):
        capturing.set()
        yield
        overlaps.append(replayed.wait(0.5))

    monkeypatch.setattr(cuda_graph.torch.cuda, "graph", slow_capture)
    monkeypatch.setattr(StandInGraph, "replay", lambda self: replayed.set())
    with ThreadPoolExecutor(1) as thread:
        loading = thread.submit(cuda_graph.CapturedStep(torch.add), ones, ones)
        capturing.wait()
        serving(ones, ones)
        loading.result()
    assert overlaps == [False]


def test_a_graph_that_replays_nothing_is_not_used(stand_in, monkeypatch, caplog):
    monkeypatch.setattr(StandInGraph, "replay", lambda self: None)
    network = network_named("h-net")
    backend = choosing.best_backend(network, FEATURES, affine_of(network), CPU, "auto")
    assert backend.description == "cpu, plain float32"
    assert "log-odds are off" in caplog.text


@pytest.mark.parametrize("name", NETWORKS)
def test_a_step_neither_copies_from_the_host_nor_waits_for_the_device(name):
    """A meta tensor has no values to wait for, so reading one raises."""
    network = network_named(name)
    backend = TorchBackend(network, torch.device("meta"), torch.float16)
    [step] = backend._steps.values()
    encoded = backend._network.per_flow(torch.empty(32, FEATURES, device="meta"))
    windows = encoded.expand(4, -1, -1)
    affines = torch.empty(4, 2, network.norm_channels(), device="meta")
    with Recorder() as recorder:
        assert len(step(windows, affines)) == 4
    tensors = [each for call in recorder.calls for each in tree_leaves(call[1:]) if isinstance(each, torch.Tensor)]
    assert {each.device.type for each in tensors} == {"meta"}
    assert not [call for call in recorder.calls if "lift_fresh" in str(call[0])]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_retired_backend_is_freed_without_the_garbage_collector(stand_in, name):
    network = network_named(name)
    backend = TorchBackend(network, CPU, torch.float32, is_captured=True)
    odds_of(backend, network, flows_of(32))
    held = [weakref.ref(each) for each in (backend, backend._network, *backend._steps.values())]
    gc.disable()
    try:
        del backend
        assert [each() for each in held] == [None] * len(held)
    finally:
        gc.enable()


def test_a_card_without_kernels_is_passed_over_by_auto_and_refused_by_name(monkeypatch, caplog):
    def no_kernels(name):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(choosing, "_working", no_kernels)
    assert choosing.choose_device.__wrapped__("auto") == CPU
    assert "no kernel image" in caplog.text
    with pytest.raises(InputError, match="no kernel image"):
        choosing.choose_device.__wrapped__("cuda")


def test_auto_takes_the_cpu_when_a_model_does_not_start_on_the_card(scorer, monkeypatch, caplog):
    """The meta device multiplies, and has no numbers to give back."""
    monkeypatch.setattr("detector.inference.scorer.choose_device", lambda name: torch.device("meta"))
    started = Scorer(scorer.checkpoint, "auto")
    assert started.describe() == scorer.describe()
    assert "using the CPU, since the model does not start on meta" in caplog.text
    with pytest.raises(NotImplementedError):
        Scorer(scorer.checkpoint, "meta")


def test_float32_on_a_card_is_not_tf32(monkeypatch):
    ones = Mock(device=torch.device("cuda:0"), __matmul__=Mock())
    monkeypatch.setattr(torch, "ones", lambda *shape, device: ones)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    choosing.choose_device.__wrapped__("cuda")
    assert not torch.backends.cudnn.allow_tf32


def test_the_self_test_passes_a_sound_device_and_names_a_wrong_one(monkeypatch):
    assert [line.split()[0] for line in self_test("cpu")] == ["cpu", "set-net", "h-net", "tch-net"]
    odds = HNetBackend.odds
    monkeypatch.setattr(HNetBackend, "odds", lambda self, *given: odds(self, *given) + 1e-5 * (len(given[1]) == 3))
    with pytest.raises(InputError, match="differently in another batch"):
        list(self_test("cpu"))


def test_compiled_h_net_gives_pytorchs_odds_whatever_the_batch():
    network = network_named("h-net")
    backend = choosing.best_backend(network, FEATURES, affine_of(network), CPU, "auto")
    flows = 2 * flows_of(300 * 32)
    odds = odds_of(backend, network, flows)
    np.testing.assert_allclose(odds_of(HNetBackend(network), network, flows), odds, atol=1e-5)
    np.testing.assert_allclose(odds, odds_of(TorchBackend(network, CPU), network, flows), atol=1e-5)
    assert np.array_equal(odds_of(backend, network, flows[7 * 32 : 9 * 32]), odds[7:9])


def test_a_loop_is_compiled_even_where_it_cannot_be_cached():
    assert compiled(eval("lambda value: value + 1"))(1) == 2  # it has no file to lie beside


def test_compiled_gelu_is_pytorchs():
    values = np.linspace(-20, 20, 4000, dtype=np.float32)[None]
    expected = torch.nn.functional.gelu(torch.from_numpy(values).double()).numpy()
    affine_and_gelu(values, np.ones_like(values), np.zeros_like(values), np.zeros(1, np.int64))
    np.testing.assert_allclose(values, expected, atol=1e-5)


def test_a_flow_that_comes_again_is_encoded_once_and_never_mistaken_for_another():
    counts = []

    def encode(scaled):
        counts.append(len(scaled))
        return -scaled

    kept = EncodedFlows(SimpleNamespace(encode=encode))
    flows = flows_of(10_000)
    for positions in (np.arange(100), np.arange(50, 150), np.arange(0, 10_000, 128), np.arange(0, 10_000, 256)):
        assert np.array_equal(kept.of(positions, flows[positions]), -flows[positions])
    assert counts[:2] == [100, 50]
