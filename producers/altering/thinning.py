"""Fewer attacks: a data set's days are a quarter attacks, which no network is."""

from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from detector.errors import InputError
from detector.flows.batch import flow_ids
from detector.flows.labels import BENIGN, LabelledFlows


@dataclass(frozen=True)
class Thinning:
    """Keeps a share of the labelled attack flows, and every other flow.

    Each flow is drawn by the seed and its own id. So batching changes nothing, and a smaller share keeps a subset of
    what a larger one does.
    """

    share: float
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.share, Real) or not 0 < self.share <= 1:
            raise InputError(f"--keep-attacks takes a share above 0 and up to 1, such as 0.02, not {self.share!r}")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"--drift-seed takes a whole number from 0, not {self.seed!r}")

    def apply(self, batch: LabelledFlows) -> LabelledFlows:
        headers = batch.flows.headers
        key = np.random.SeedSequence(self.seed).generate_state(1, np.uint64)
        draws = _scrambled(_scrambled(flow_ids(headers["source"], headers["row"])) ^ key) / 2.0**64
        return batch[(batch.labels.codes <= BENIGN) | (draws <= self.share)]


def parse_share(text: str, flag: str = "--keep-attacks") -> float:
    """0.02 or 2%."""
    number = text.strip().removesuffix("%")
    try:
        return float(number) / 100 if "%" in text else float(number)
    except ValueError:
        raise InputError(f"{flag} takes a share such as 0.02 or 2%, not {text[:40]!r}") from None


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. Ids count up by one, and a weaker hash would keep flows at even intervals."""
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> np.uint64(31))
