"""Raw feature values to network inputs."""

from functools import cached_property
from typing import Literal

import msgspec
import numpy as np

from detector.flows.vocabulary import columns_of

ScalerKind = Literal["log", "robust", "standard"]
CLIP = 10.0
_CACHED_FLOWS = 512


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)


def _signed_exp(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.expm1(np.abs(values)), values)


class Scaler(msgspec.Struct, frozen=True, dict=True):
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
        values = scaled * self._arrays[2] + self._arrays[1]
        return _signed_exp(values) if self.kind == "log" else values

    def typical(self, windows: np.ndarray) -> np.ndarray:
        """Each raw window's mean in real units, taken on the scale that the network sees, but with no clip."""
        chosen = np.nan_to_num(self.select(windows).astype(np.float64))
        return _signed_exp(signed_log(chosen).mean(axis=1)) if self.kind == "log" else chosen.mean(axis=1)

    def select(self, values: np.ndarray) -> np.ndarray:
        return values[..., self._arrays[0]]

    def scale(self, values: np.ndarray) -> np.ndarray:
        """(..., len(FEATURES)) raw values to (..., len(self.features)) float32 within the clip."""
        (_, centre, spread), flows = self._arrays, values.reshape(-1, values.shape[-1])
        scaled = np.empty((len(flows), len(centre)), np.float32)
        for start in range(0, len(flows), _CACHED_FLOWS):  # in pieces that stay in the processor's cache
            chosen, piece = self.select(flows[start : start + _CACHED_FLOWS]), scaled[start : start + _CACHED_FLOWS]
            if self.kind == "log":
                np.copysign(np.log1p(np.abs(chosen, out=piece), out=piece), chosen, out=piece)
            else:
                piece[:] = np.where(np.isnan(chosen), 0, chosen)
            piece -= centre
            with np.errstate(over="ignore"):
                piece /= spread
            piece.clip(-CLIP, CLIP, out=piece)
            piece[np.isnan(piece)] = 0
        return scaled.reshape(*values.shape[:-1], len(centre))

    @cached_property
    def _arrays(self) -> tuple[slice | np.ndarray, np.ndarray, np.ndarray]:
        columns = columns_of(self.features)
        chosen = slice(len(columns)) if columns == list(range(len(columns))) else np.array(columns)
        return chosen, np.array(self.centre, np.float32), np.array(self.spread, np.float32)
