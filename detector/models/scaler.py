"""Raw feature values to network inputs."""

from typing import Literal

import msgspec
import numpy as np

from detector.flows.vocabulary import columns_of

ScalerKind = Literal["log", "robust", "standard"]
CLIP = 10.0


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)


def _signed_exp(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.expm1(np.abs(values)), values)


class Scaler(msgspec.Struct, frozen=True):
    """`robust` (median, 5th to 95th percentile) and `standard` are the studies' own, and read absent features as 0.

    `log` standardises the signed logarithm, which keeps heavy tails apart where `robust` clips them, and puts an absent
    feature at its training mean, where it argues for neither class.
    """

    kind: ScalerKind
    features: tuple[str, ...]
    centre: tuple[float, ...]
    spread: tuple[float, ...]

    def unscale(self, scaled: np.ndarray) -> np.ndarray:
        """(len(self.features),) back in real units."""
        values = scaled * np.array(self.spread) + np.array(self.centre)
        return _signed_exp(values) if self.kind == "log" else values

    def typical(self, windows: np.ndarray) -> np.ndarray:
        """Each raw window's mean in real units, taken on the scale that the network sees, but with no clip."""
        chosen = np.nan_to_num(self.select(windows).astype(np.float64))
        return _signed_exp(signed_log(chosen).mean(axis=1)) if self.kind == "log" else chosen.mean(axis=1)

    def select(self, values: np.ndarray) -> np.ndarray:
        return np.take(values, columns_of(self.features), axis=-1)

    def scale(self, values: np.ndarray) -> np.ndarray:
        """(..., len(FEATURES)) raw values to (..., len(self.features)) float32 within the clip."""
        chosen = self.select(values)
        chosen = signed_log(chosen) if self.kind == "log" else np.nan_to_num(chosen, copy=False)
        with np.errstate(over="ignore"):
            scaled = (chosen - np.array(self.centre, np.float32)) / np.array(self.spread, np.float32)
        scaled.clip(-CLIP, CLIP, out=scaled)
        scaled[np.isnan(scaled)] = 0
        return scaled
