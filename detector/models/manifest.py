"""What a checkpoint says about itself. docs/formats.md describes the file."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detector.errors import CheckpointError
from detector.flows.batch import LARGEST_VALUE
from detector.flows.scaler import Scaler
from detector.flows.vocabulary import FEATURES
from detector.windows.table import STRIDE, WINDOW, Key

FORMAT = 1
MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
SAMPLE = "sample.bin"


class Tail(msgspec.Struct, frozen=True):
    """How high a score gets on benign windows that the model was not fitted to."""

    shares: tuple[float, ...]
    """Rising."""
    scores: tuple[float, ...]
    """The score that each share of those windows exceeds."""

    def __post_init__(self) -> None:
        if not 0 < len(self.shares) == len(self.scores) or (np.diff(self.shares, prepend=0) <= 0).any():
            raise ValueError("a tail needs one score for each of its rising shares")

    def exceeded_by(self, share: float) -> float:
        return float(np.interp(np.log(share), np.log(self.shares), self.scores))


class Thresholds(msgspec.Struct, frozen=True):
    classifier: float
    """The trained threshold, as log-odds of an attack."""
    classifier_tail: Tail
    novelty_tail: Tail


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT
    network: str
    key: Key
    window: int = WINDOW
    stride: int = STRIDE
    scaler: Scaler
    """For the network."""
    baseline_scaler: Scaler
    """For novelty and drift: the signed logarithm of all that the training flows measured, for any network."""
    thresholds: Thresholds
    created: str = ""
    training: dict[str, Any] = {}
    """Seed, recipe and the digests of the data."""
    validation: dict[str, float | None] = {}
    weights_sha256: str = ""


class _Versioned(msgspec.Struct):
    format_version: int


def read_manifest(folder: Path) -> Manifest:
    try:
        text = (folder / MANIFEST).read_bytes()
        if (found := msgspec.json.decode(text, type=_Versioned).format_version) != FORMAT:
            raise CheckpointError(f"{folder}: has format {found}, and this driftgate reads {FORMAT}; upgrade driftgate")
        manifest = msgspec.json.decode(text, type=Manifest)
    except OSError as error:
        raise CheckpointError(f"{folder}: cannot read {MANIFEST}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CheckpointError(f"{folder}: {MANIFEST} is truncated or corrupt: {error}") from error
    if fault := _fault(manifest):
        raise CheckpointError(f"{folder}: {fault}")
    return manifest


def _fault(manifest: Manifest) -> str | None:
    if (manifest.window, manifest.stride) != (WINDOW, STRIDE):
        return f"its windows are {manifest.window} by {manifest.stride}, not {WINDOW} by {STRIDE}"
    for scaler in (manifest.scaler, manifest.baseline_scaler):
        if unknown := [name for name in scaler.features if name not in FEATURES]:
            return f"it reads the unknown feature {unknown[0]!r}"
        if not 0 < len(set(scaler.features)) == len(scaler.features) == len(scaler.centre) == len(scaler.spread):
            return "its scaler does not have one centre and one spread for each feature"
        if min(scaler.spread) < 1e-30 or np.abs([scaler.centre, scaler.spread]).max() > LARGEST_VALUE:
            return "its scaler is unusable"
    return None
