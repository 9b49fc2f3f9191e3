"""What a checkpoint says about itself. docs/formats.md describes the file."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detector.errors import CheckpointError, InputError
from detector.flows.batch import LARGEST_VALUE
from detector.flows.own_features import Own, check_own
from detector.flows.scaler import Scaler
from detector.flows.vocabulary import FEATURES
from detector.windows.table import STRIDE, WINDOW, Key

FORMAT = 1
OWN_FEATURES_FORMAT = 2
"""Only for a checkpoint that reads a user's own features. Releases before them go on reading all others."""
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


class Thresholds(msgspec.Struct, frozen=True, omit_defaults=True):
    classifier: float
    """The trained threshold, as log-odds of an attack."""
    classifier_tail: Tail
    novelty_tail: Tail
    flow_tail: Tail | None = None
    """Of benign flows' log-odds, for a network that judges flows apart from their window."""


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
    families: tuple[str, ...] = ()
    """The attacks that the network can name."""
    created: str = ""
    training: dict[str, Any] = {}
    """Seed, recipe and the digests of the data."""
    validation: dict[str, float | None] = {}
    weights_sha256: str = ""

    def __post_init__(self) -> None:
        if self.own:
            msgspec.structs.force_setattr(self, "format_version", OWN_FEATURES_FORMAT)

    @property
    def is_baseline(self) -> bool:
        """It was made from unlabelled traffic, and so knows no attack."""
        return self.network == "baseline" or (self.thresholds.flow_tail is not None and not self.families)

    @property
    def own(self) -> Own:
        """The user's own features that the network or the baseline reads."""
        return tuple(sorted({*self.scaler.own, *self.baseline_scaler.own}))


class _Versioned(msgspec.Struct):
    format_version: int


def read_manifest(folder: Path) -> Manifest:
    try:
        text = (folder / MANIFEST).read_bytes()
        found = msgspec.json.decode(text, type=_Versioned).format_version
        if not FORMAT <= found <= OWN_FEATURES_FORMAT:
            raise CheckpointError(
                f"{folder}: has format {found}, and this driftgate reads up to {OWN_FEATURES_FORMAT}; upgrade driftgate"
            )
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
    try:
        check_own(manifest.own)
    except InputError as error:
        return str(error)
    for scaler in (manifest.scaler, manifest.baseline_scaler):
        if unknown := [name for name in scaler.features if name not in (*FEATURES, *scaler.own)]:
            return f"it reads the unknown feature {unknown[0]!r}"
        if not 0 < len(set(scaler.features)) == len(scaler.features) == len(scaler.centre) == len(scaler.spread):
            return "its scaler does not have one centre and one spread for each feature"
        if min(scaler.spread) < 1e-30 or np.abs([scaler.centre, scaler.spread]).max() > LARGEST_VALUE:
            return "its scaler is unusable"
    return None
