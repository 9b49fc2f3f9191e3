"""The policies that `--adapt` names."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import numpy as np

from detector.analysers.window.policies.anchored import Anchored
from detector.analysers.window.policies.eata import Eata
from detector.analysers.window.policies.interface import Evidence, Policy, StatefulPolicy
from detector.analysers.window.policies.note import Note
from detector.analysers.window.policies.rotta import Rotta
from detector.analysers.window.policies.sar import Sar
from detector.analysers.window.policies.tent import Tent
from detector.errors import InputError
from detector.inference.scorer import Scorer
from detector.networks import NO_CLASSIFIER
from detector.networks.network import without_norm_layers
from detector.plugins import with_plugins

__all__ = ["Anchored", "Evidence", "Policy", "StatefulPolicy", "policies", "policy_named"]

log = logging.getLogger(__name__)


class PerBatch(Policy):
    """The control that shows the harm: quiet traffic looks half hostile, and a flood looks normal."""

    own_block = 128


class MovingAverage(Policy):
    """Follows all traffic, and so learns a long flood as normal."""

    momentum_per_128_windows = 0.05

    def update(self, scorer: Scorer, evidence: Evidence) -> np.ndarray:
        if len(evidence.sample) < 2:
            return evidence.statistics
        seen = self.of_own_block(scorer, evidence.sample)
        kept = (1 - self.momentum_per_128_windows) ** (evidence.block_windows / 128)
        return kept * evidence.statistics + (1 - kept) * seen


@cache
def policies() -> Mapping[str, Policy]:
    own = {"anchored": Anchored(), "ema": MovingAverage(), "batch": PerBatch(), "off": Policy()}
    own |= {"tent": Tent(), "eata": Eata(), "sar": Sar(), "note": Note(), "rotta": Rotta()}
    return with_plugins(own, "driftgate.policies", Policy)


def policy_named(name: str) -> Policy:
    if name not in policies():
        raise InputError(f"unknown policy {name!r}; --adapt takes {', '.join(policies())}")
    return policies()[name]


def warn_if_idle(scorer: Scorer, policy: str) -> None:
    network = scorer.checkpoint.manifest.network
    if policy != "off" and not scorer.trained_statistics.size and network != NO_CLASSIFIER:
        log.warning("%s", without_norm_layers(network))


def is_plugged(policy: Policy) -> bool:
    return not type(policy).__module__.startswith("detector.")


@contextmanager
def warning_if_trained(scorer: Scorer, policy: Policy) -> Iterator[None]:
    """Windows are scored by a copy of the checkpoint's network, so a plug-in that trains that changes nothing."""
    if not is_plugged(policy):
        yield
        return
    before = _checksum(scorer)
    yield
    if _checksum(scorer) != before:
        _warn_of_training(type(policy).__name__)


def _checksum(scorer: Scorer) -> list[float]:
    return [float(tensor.sum()) for tensor in scorer.checkpoint.network.state_dict().values()]


@cache  # once for each policy
def _warn_of_training(policy: str) -> None:
    log.warning(
        "the policy %s changed the checkpoint's network, which has no effect on scores; "
        "to learn weights, subclass StatefulPolicy and use scorer.tuner",
        policy,
    )
