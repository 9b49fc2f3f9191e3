"""Fits the scaler, on training flows alone."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.preprocessing import RobustScaler, StandardScaler

from detector.flows.own_features import Own, measured_names
from detector.flows.scaler import Scaler, ScalerKind, signed_log
from detector.flows.vocabulary import PORT, columns_of
from detector.networks.set_net import PORT_SPREAD

_SAMPLE_FLOWS = 200_000


def fit_scaler(
    values: np.ndarray, rows: np.ndarray, kind: ScalerKind, features: Sequence[str], own: Own = ()
) -> Scaler:
    sample = values[rows[:: len(rows) // _SAMPLE_FLOWS + 1]][:, columns_of(features, own)].astype(np.float64)
    if kind == "robust":
        robust = RobustScaler(quantile_range=(5, 95)).fit(np.nan_to_num(sample))
        centre, spread = robust.center_, robust.scale_
    else:
        sample = sample if kind == "log" else np.nan_to_num(sample)
        sample[:, np.isnan(sample).all(axis=0)] = 0
        standard = StandardScaler().fit(signed_log(sample) if kind == "log" else sample)
        centre, spread = standard.mean_, standard.scale_
    own_read = tuple(name for name in own if name in features)
    return Scaler(kind, tuple(features), tuple(centre.tolist()), tuple(spread.tolist()), own_read)


def fit_context_scaler(values: np.ndarray, rows: np.ndarray, features: Sequence[str], own: Own) -> Scaler:
    """Logarithms, and after them the port in a form from which the network can tell its number."""
    fitted = fit_scaler(values, rows, "log", features, own)
    return Scaler("log", (*fitted.features, PORT), (*fitted.centre, 0.0), (*fitted.spread, PORT_SPREAD), fitted.own)


def measurements_in(values: np.ndarray, own: Own) -> list[str]:
    """All that these flows measure, which the port is not."""
    return [name for name in measured_names(values, own) if name != PORT]


def fit_baseline_scaler(values: np.ndarray, rows: np.ndarray, own: Own = ()) -> Scaler:
    return fit_scaler(values, rows, "log", measurements_in(values, own), own)


def scale_all(values: np.ndarray, scaler: Scaler, own: Own = ()) -> torch.Tensor:
    return torch.from_numpy(scaler.scale(values, own))
