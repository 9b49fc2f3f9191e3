"""Fits the scaler, on training flows alone."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.preprocessing import RobustScaler, StandardScaler

from detector.flows.scaler import Scaler, ScalerKind, signed_log
from detector.flows.vocabulary import FEATURES, MEASUREMENTS, columns_of

_SAMPLE_FLOWS = 200_000


def fit_scaler(values: np.ndarray, rows: np.ndarray, kind: ScalerKind, features: Sequence[str]) -> Scaler:
    sample = values[rows[:: len(rows) // _SAMPLE_FLOWS + 1]][:, columns_of(features)].astype(np.float64)
    if kind == "robust":
        robust = RobustScaler(quantile_range=(5, 95)).fit(np.nan_to_num(sample))
        centre, spread = robust.center_, robust.scale_
    else:
        sample = sample if kind == "log" else np.nan_to_num(sample)
        sample[:, np.isnan(sample).all(axis=0)] = 0
        standard = StandardScaler().fit(signed_log(sample) if kind == "log" else sample)
        centre, spread = standard.mean_, standard.scale_
    return Scaler(kind, tuple(features), tuple(centre.tolist()), tuple(spread.tolist()))


def measured_in(values: np.ndarray) -> list[str]:
    return [name for name, absent in zip(FEATURES, np.isnan(np.fmax.reduce(values)), strict=True) if not absent]


def fit_baseline_scaler(values: np.ndarray, rows: np.ndarray) -> Scaler:
    return fit_scaler(values, rows, "log", [name for name in measured_in(values) if name in MEASUREMENTS])


def scale_all(values: np.ndarray, scaler: Scaler) -> torch.Tensor:
    return torch.from_numpy(scaler.scale(values))
