"""What a network's answer says of a window, and of its flows. `Odds` gives the shapes."""

import numpy as np
from scipy.special import logit

from detector.tuning import TUNING
from detector.windows.table import WINDOW

_SUREST = 0.999  # keeps a window's log-odds finite


def deciding_odds(answer: np.ndarray, lengths: np.ndarray | int = WINDOW) -> np.ndarray:
    """The columns whose highest is the window's log-odds.

    A context network's share of intruders is laid on a line that reaches even odds at the hostile share. So the small
    shares of benign windows, which differ a hundredfold, all come to much the same.
    """
    if not _has_context(answer):
        return answer
    share = answer[:, 0] * lengths / WINDOW  # a short window repeats its flows
    probability = 0.5 + 0.5 * (share - TUNING.hostile_share) / (1 - TUNING.hostile_share)
    return logit(probability.clip(max=_SUREST))[:, None].astype(np.float32)


def odds_of_known_attack(answer: np.ndarray) -> np.ndarray | None:
    """The highest among each window's flows. Only from a context network, as is the next."""
    return answer[:, 1] if _has_context(answer) else None


def odds_of_flows(answer: np.ndarray) -> np.ndarray | None:
    return answer[:, -WINDOW:] if _has_context(answer) else None


def _has_context(answer: np.ndarray) -> bool:
    return answer.shape[1] > WINDOW
