"""Which windows of unlabelled traffic a baseline is made from. Attacks in it would widen it until they look normal."""

import numpy as np

from detector.analysers.window.methods.gaussian import FOLDS, fit_baseline, means_of
from detector.analysers.window.methods.thresholds import novelty_scale

_CORE_SHARE = 0.75  # so up to a quarter of the windows can be attacks
_STEPS = 4  # the set changes little after that
_OUTLIER_SHARE = 0.001  # a window is an outlier if benign ones would be that far out only this often
_SUSPECT_SHARE = 0.5  # of a host's windows that are outliers, for none of them to be used
_RESIDENT_SHARE = 0.15  # of all windows. Attackers' hosts are seldom both this busy and always there
_RESIDENT_STRETCHES = 0.7  # of ten equal stretches of the traffic
_ODD_STRETCH = 0.4  # in log distance, so half as far again as the others
_UNCAPPED_WINDOWS = 256  # a host may always give as many windows as a sensor's whole memory


def without_dominant_hosts(hosts: np.ndarray) -> np.ndarray:
    """The windows that are left when the busiest host is thinned evenly to as many as all others have."""
    counts = np.bincount(hosts)
    busiest = np.flatnonzero(hosts == counts.argmax())
    others = np.flatnonzero(hosts != counts.argmax())
    most = max(len(others), _UNCAPPED_WINDOWS)
    if len(others) and len(busiest) > most:
        busiest = busiest[np.linspace(0, len(busiest) - 1, most).astype(int)]
    return np.union1d(busiest, others)


def presumed_benign(windows: np.ndarray, lengths: np.ndarray, hosts: np.ndarray) -> np.ndarray:
    """Find the dense core of the scaled `windows` first, and grow from there."""
    kept, novelty = _core(windows, lengths)
    is_outlier = novelty > novelty_scale(novelty[kept], _OUTLIER_SHARE).threshold
    # A host's attacks shade into its ordinary windows, so growing would take them in step by step.
    is_suspect = (np.bincount(hosts, is_outlier) > _SUSPECT_SHARE * np.bincount(hosts))[hosts]
    own_cores = np.zeros(len(hosts), bool)
    for host in _residents(hosts):
        own = np.flatnonzero((hosts == host) & is_suspect)
        if len(own):  # unlike the rest, but part of the network: a workstation among printers
            own_cores[own] = _core(windows[own], lengths[own])[0]
            is_suspect[own] = False
    if own_cores.any():
        kept |= own_cores
        novelty = _novelty(windows, lengths, kept)
    for _ in range(_STEPS):
        kept = (novelty <= novelty_scale(novelty[kept], _OUTLIER_SHARE).threshold) & ~is_suspect | own_cores
        novelty = _novelty(windows, lengths, kept)
    return kept


def without_odd_stretch(held_out_novelty: np.ndarray) -> np.ndarray:
    """The scores to set a threshold by. Each stretch of the traffic was scored against the others.

    One that is unlike all others scores high, though the baseline holds it. It would lift the threshold over attacks.
    """
    stretches = np.array_split(held_out_novelty, FOLDS)
    highs = np.array([np.quantile(stretch, 0.75) for stretch in stretches])
    is_odd = highs > np.median(highs) + _ODD_STRETCH
    return np.concatenate([stretch for stretch, odd in zip(stretches, is_odd, strict=True) if not odd])


def _core(windows: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which windows are in it, and every window's novelty against it."""
    means = means_of(windows)
    distance = np.square(means - np.median(means, axis=0)).sum(axis=1) * lengths
    for _ in range(_STEPS):
        kept = distance <= np.quantile(distance, _CORE_SHARE)
        distance = _novelty(windows, lengths, kept)
    return kept, distance


def _novelty(windows: np.ndarray, lengths: np.ndarray, kept: np.ndarray) -> np.ndarray:
    baseline, _ = fit_baseline(windows[kept], lengths[kept], np.ones(windows.shape[2], bool))
    return baseline.novelty(means_of(windows), lengths)


def _residents(hosts: np.ndarray) -> list[int]:
    """Busy hosts that are there throughout. A burst is not."""
    busy = np.flatnonzero(np.bincount(hosts) >= _RESIDENT_SHARE * len(hosts))
    stretches = np.array_split(hosts, 10)
    return [
        host for host in busy.tolist() if np.mean([host in stretch for stretch in stretches]) >= _RESIDENT_STRETCHES
    ]
