"""Raw feature values to network inputs."""

from functools import cached_property
from typing import Literal

import msgspec
import numpy as np

from detector.flows.own_features import Own, with_own
from detector.flows.vocabulary import columns_of

ScalerKind = Literal["log", "robust", "standard"]
CLIP = 10.0


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)


def _signed_exp(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.expm1(np.abs(values)), values)


class Scaler(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """`robust` (median, 5th to 95th percentile) and `standard` are the studies' own, and read absent features as 0.

    `log` standardises the signed logarithm, which keeps heavy tails apart where `robust` clips them, and puts an absent
    feature at its training mean, where it argues for neither class.

    Features are found by name. So with raw values, pass the names of the `own` features that they hold.
    """

    kind: ScalerKind
    features: tuple[str, ...]
    centre: tuple[float, ...]
    spread: tuple[float, ...]
    own: Own = ()
    """Those of `features` that are the user's own."""

    def unscale(self, scaled: np.ndarray) -> np.ndarray:
        """(len(self.features),) back in real units."""
        values = scaled * self._arrays[2] + self._arrays[1]
        return _signed_exp(values) if self.kind == "log" else values

    def typical(self, windows: np.ndarray) -> np.ndarray:
        """Each raw window's mean in real units, taken on the scale that the network sees, but with no clip."""
        chosen = windows.astype(np.float64)
        chosen[np.isnan(chosen)] = 0
        if self.kind == "log":
            return _signed_exp(signed_log(chosen).sum(axis=1) / chosen.shape[1])
        return chosen.mean(axis=1)

    def select(self, values: np.ndarray, own: Own = ()) -> np.ndarray:
        return self._arranged(values, own)[..., self._arrays[0]]

    def scale(self, values: np.ndarray, own: Own = ()) -> np.ndarray:
        """(..., len(FEATURES) + len(own)) raw values to (..., len(self.features)) float32 within the clip."""
        columns, centre, spread = self._arrays
        flows = self._arranged(values.reshape(-1, values.shape[-1]), own)
        if self.kind == "log":
            from detector.flows.log_scaling import scale_logs  # imports Numba

            chosen = flows if isinstance(columns, slice) else flows.take(columns, axis=1)
            scaled = scale_logs(np.ascontiguousarray(chosen, np.float32), centre, spread, CLIP)
        else:
            with np.errstate(over="ignore"):
                scaled = ((np.nan_to_num(flows[:, columns]) - centre) / spread).clip(-CLIP, CLIP).astype(np.float32)
        return scaled.reshape(*values.shape[:-1], len(centre))

    def _arranged(self, values: np.ndarray, own: Own) -> np.ndarray:
        return with_own(values, own, self.own) if self.own else values

    @cached_property
    def _arrays(self) -> tuple[slice | np.ndarray, np.ndarray, np.ndarray]:
        columns = columns_of(self.features, self.own)
        chosen = slice(len(columns)) if columns == list(range(len(columns))) else np.array(columns)
        return chosen, np.array(self.centre, np.float32), np.array(self.spread, np.float32)
