"""Raw feature values to network inputs."""

from functools import cached_property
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

    def typical(self, windows: np.ndarray, places: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Each raw window's mean in real units, taken on the scale that the network sees, but with no clip.

        `places` choose among the scaler's features.
        """
        chosen = windows[..., self._columns[places]].astype(np.float64)
        chosen[np.isnan(chosen)] = 0
        if self.kind == "log":
            return _signed_exp(signed_log(chosen).sum(axis=1) / chosen.shape[1])
        return chosen.mean(axis=1)

    def select(self, values: np.ndarray) -> np.ndarray:
        return values[..., self._arrays[0]]

    def scale(self, values: np.ndarray) -> np.ndarray:
        """(..., len(FEATURES)) raw values to (..., len(self.features)) float32 within the clip."""
        columns, centre, spread = self._arrays
        flows = values.reshape(-1, values.shape[-1])
        if self.kind == "log":
            from detector.flows.log_scaling import scale_logs  # imports Numba

            chosen = flows if isinstance(columns, slice) else flows.take(columns, axis=1)
            scaled = scale_logs(np.ascontiguousarray(chosen, np.float32), centre, spread, CLIP)
        else:
            with np.errstate(over="ignore"):
                scaled = ((np.nan_to_num(self.select(flows)) - centre) / spread).clip(-CLIP, CLIP).astype(np.float32)
        return scaled.reshape(*values.shape[:-1], len(centre))

    @cached_property
    def _columns(self) -> np.ndarray:
        return np.array(columns_of(self.features))

    @cached_property
    def _arrays(self) -> tuple[slice | np.ndarray, np.ndarray, np.ndarray]:
        columns = columns_of(self.features)
        chosen = slice(len(columns)) if columns == list(range(len(columns))) else np.array(columns)
        return chosen, np.array(self.centre, np.float32), np.array(self.spread, np.float32)
