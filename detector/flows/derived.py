"""Totals and rates that follow from other features, filled in where a sensor does not give them."""

import numpy as np

from detector.flows.batch import LARGEST_VALUE, SECOND_US
from detector.flows.vocabulary import COLUMN


def _same(value: np.ndarray) -> np.ndarray:
    return value


def _ratio(amount: np.ndarray, base: np.ndarray) -> np.ndarray:
    # A flow of no duration has no rate: 0, as for CICFlowMeter's repaired Infinity. An absent input stays absent.
    return np.where(base == 0, amount * 0, amount / base)


def _per_second(amount: np.ndarray, duration_us: np.ndarray) -> np.ndarray:
    return _ratio(amount, duration_us) * SECOND_US


_RULES = (
    ("pkt_count_total", np.add, ("pkt_count_fwd", "pkt_count_bwd")),
    ("byte_count_total", np.add, ("byte_count_fwd", "byte_count_bwd")),
    ("fwd_pkt_len_total", _same, ("byte_count_fwd",)),
    ("bwd_pkt_len_total", _same, ("byte_count_bwd",)),
    ("pkt_rate", _per_second, ("pkt_count_total", "flow_duration")),
    ("byte_rate", _per_second, ("byte_count_total", "flow_duration")),
    ("fwd_pkt_rate", _per_second, ("pkt_count_fwd", "flow_duration")),
    ("bwd_pkt_rate", _per_second, ("pkt_count_bwd", "flow_duration")),
    ("fwd_byte_rate", _per_second, ("byte_count_fwd", "flow_duration")),
    ("bwd_byte_rate", _per_second, ("byte_count_bwd", "flow_duration")),
    ("fwd_pkt_len_mean", _ratio, ("byte_count_fwd", "pkt_count_fwd")),
    ("bwd_pkt_len_mean", _ratio, ("byte_count_bwd", "pkt_count_bwd")),
    ("byte_rate", np.multiply, ("pkt_rate", "pkt_len_mean")),
    ("pkt_len_var", np.square, ("pkt_len_std",)),
)


def derive_again(values: np.ndarray) -> np.ndarray:
    """In place, after the duration or the counts of each way have changed."""
    values[:, [COLUMN[name] for name, _, inputs in _RULES if inputs != ("pkt_len_std",)]] = np.nan
    derive(values)
    return values


def derive(values: np.ndarray) -> None:
    """Fill, in place, each absent feature of `values` (n, len(FEATURES)) whose inputs are present."""
    for name, rule, inputs in _RULES:
        target = values[:, COLUMN[name]]
        absent = np.isnan(target)
        if absent.any():
            with np.errstate(all="ignore"):
                result = rule(*(values[:, COLUMN[each]].astype(np.float64) for each in inputs))
            np.copyto(target, result.clip(-LARGEST_VALUE, LARGEST_VALUE), where=absent, casting="same_kind")
