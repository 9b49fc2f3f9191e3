"""tch-net without Kafka: the tuned path beside plain PyTorch and ONNX Runtime, and whether it decides the same."""

import copy
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

import driftgate
from benchmarks.rig import Bench, in_turn, print_table
from benchmarks.traffic import later_days, playlist_of
from detector.inference.scorer import Job, Scorer, choose_device
from detector.models.folder import ModelFolder
from detector.settings import Precision
from detector.windows.table import STRIDE, WINDOW
from driftgate.offline import records_of

_WINDOWS = {"cpu": 2048, "cuda": 262_144}


def _job(bench: Bench, scorer: Scorer, windows: int) -> Job:
    scaled = scorer.checkpoint.manifest.scaler.scale(later_days(bench.data).flows.values)
    flows = scaled[np.arange(STRIDE * windows + WINDOW) % len(scaled)]
    return Job(flows, STRIDE * np.arange(windows)[:, None] + np.arange(WINDOW), [scorer.trained_statistics])


def _timed(run: Callable[[], object], windows: int) -> Callable[[], float]:
    def rate() -> float:
        began = time.perf_counter()
        run()
        return windows / (time.perf_counter() - began)

    run()
    return rate


def bare_rate(bench: Bench, precision: Precision = "auto", windows: int | None = None) -> Callable[[], float]:
    """Windows a second, from scaled flows in host memory to scores there."""
    scorer = Scorer(ModelFolder(bench.models("tch-net")).load(), precision=precision)
    windows = windows or 4 * _WINDOWS[scorer.device.type]
    return _timed(partial(scorer.score, [_job(bench, scorer, windows)]), windows)


def networks(bench: Bench, repeats: int) -> None:
    device = choose_device()
    scorer = Scorer(ModelFolder(bench.models("tch-net")).load(), precision="plain")
    count = _WINDOWS[device.type]
    job = _job(bench, scorer, count)
    network = copy.deepcopy(scorer.checkpoint.network).to(device)

    def batched(run: Callable[[np.ndarray], object], batch: int) -> Callable[[], float]:
        return _timed(lambda: [run(job.scaled[rows]) for rows in np.split(job.members, count // batch)], count)

    @torch.inference_mode()
    def plain(windows: np.ndarray) -> np.ndarray:
        return network(torch.from_numpy(windows).to(device)).cpu().numpy()

    contenders = {f"plain PyTorch, batch {batch}": batched(plain, batch) for batch in (32, 64, 128, 512)}
    if device.type == "cpu":
        contenders |= {f"ONNX Runtime, batch {batch}": batched(_onnx(bench, job, batch), batch) for batch in (16, 64)}
        int8 = _onnx_int8(bench, job, 64)
        contenders["ONNX Runtime, static INT8"] = batched(int8, 64)
        odds = [
            np.concatenate([run(job.scaled[rows]) for rows in np.split(job.members, count // 64)]) @ [-1, 1]
            for run in (int8, plain)
        ]
        print(
            f"Static INT8 and float32 fall on the same side of 0.5 in {np.mean(odds[0] * odds[1] > 0):.2%} of windows."
        )
    contenders |= {f"driftgate, --precision {each}": bare_rate(bench, each, count) for each in ("float32", "auto")}
    rates = in_turn(contenders, repeats)
    base = max(rate for name, rate in rates.items() if name.startswith("plain"))
    rows = [(name, f"{rate:,.0f}", f"{rate / base:.2f}") for name, rate in rates.items()]
    one = 1000 / in_turn({"": bare_rate(bench, windows=1)}, 25)[""]
    title = f"tch-net on {device}, one thread. One window alone takes {one:.1f} ms; products of large matrices run at"
    print_table(f"{title} {_peak(bench, device)}", ("", "windows/s", "times plain PyTorch's best"), rows)


def _peak(bench: Bench, device: torch.device) -> str:
    """In the number format that the tuned path chooses here."""
    dtype = getattr(Scorer(ModelFolder(bench.models("tch-net")).load()).backend, "dtype", None) or torch.float32
    square = torch.randn(size := 8192 if device.type == "cuda" else 1024, size, device=device).to(dtype)
    products = in_turn({"": _timed(lambda: (square @ square)[0, 0].item(), 1)}, 15)[""]
    return f"{2 * size**3 * products / 1e9:,.0f} GFLOP/s in {str(dtype).removeprefix('torch.')}"


def _onnx(bench: Bench, job: Job, batch: int) -> Callable[[np.ndarray], np.ndarray]:
    path = bench.folder / f"tch-net-{batch}.onnx"
    example = job.scaled[job.members[:batch]]
    network = ModelFolder(bench.models("tch-net")).load().network
    if not path.exists():
        torch.onnx.export(network, (torch.from_numpy(example),), path, input_names=["windows"], verbose=False)
    run = _session(path)
    np.testing.assert_allclose(run(example), network(torch.from_numpy(example)).detach(), atol=1e-3)
    return run


def _onnx_int8(bench: Bench, job: Job, batch: int) -> Callable[[np.ndarray], np.ndarray]:
    """Its products, calibrated on the very windows that it scores, and with BatchNorm fixed. Both favour it."""
    from onnxruntime import quantization

    batches = iter(np.split(job.members, len(job.members) // batch)[::8])

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return None if (rows := next(batches, None)) is None else {"windows": job.scaled[rows]}

    path = bench.folder / "tch-net-int8.onnx"
    quantization.quantize_static(
        bench.folder / f"tch-net-{batch}.onnx",
        path,
        Calibration(),
        op_types_to_quantize=["MatMul", "Gemm", "Conv"],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,  # without VNNI, the processor's sums of 8-bit products saturate
    )
    return _session(path)


def _session(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda windows: session.run(None, {"windows": windows})[0]


def from_a_file(bench: Bench, repeats: int) -> None:
    def seconds(precision: str, threads: int) -> float:
        torch.set_num_threads(threads)
        began = time.perf_counter()
        list(driftgate.score(bench.data, bench.models("tch-net"), days="thu,fri", precision=precision))
        torch.set_num_threads(1)
        return time.perf_counter() - began

    rows = []
    for threads in (1, 2):
        times = in_turn({each: partial(seconds, each, threads) for each in ("plain", "auto")}, repeats)
        rows.append((threads, f"{times['plain']:.1f}", f"{times['auto']:.1f}", f"{times['plain'] / times['auto']:.2f}"))
    print_table("tch-net, from the files of two days to alerts", ("threads", "plain, s", "tuned, s", "ratio"), rows)


def accuracy(bench: Bench, repeats: int) -> None:
    """It is deterministic, so it runs once."""

    def decisions(network: str, precision: str) -> tuple[np.ndarray, float]:
        detector = driftgate.load(bench.models(network), precision=precision)._detector
        scores = detector.process(records_of(playlist_of(bench.data, "thu,fri"), detector)).scores
        figures = driftgate.evaluate(bench.data, bench.models(network), days="thu,fri", precision=precision)
        is_flagged = np.concatenate([batch.of_windows("adapted") for batch in scores]) > 1
        return is_flagged, figures["adapted"]["windows"]["f1"]

    rows = []
    for network in ("tch-net", "h-net"):
        (plain, plain_f1) = decisions(network, "plain")
        (tuned, tuned_f1) = decisions(network, "auto")
        rows.append(
            (network, f"{len(plain):,}", f"{(plain == tuned).mean():.2%}", f"{plain_f1:.4f}", f"{tuned_f1:.4f}")
        )
    print_table("Thursday and Friday, adapting", ("", "windows", "equal decisions", "F1, plain", "F1, tuned"), rows)
