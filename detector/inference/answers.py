"""What a network's answer says of a window, and of its flows. `Odds` gives the shapes."""

import numpy as np
from scipy.special import expit, logit

from detector.tuning import TUNING
from detector.windows.table import WINDOW

_SURE_SHARE = 0.999  # keeps a window's log-odds finite


def deciding_odds(answer: np.ndarray, lengths: np.ndarray | int = WINDOW) -> np.ndarray:
    """The columns whose highest is the window's log-odds.

    A context network flags a window if much of it is intruders, or if one flow is surely a known attack.
    """
    if (of_flows := odds_of_flows(answer)) is None:
        return answer
    share = expit(of_flows).mean(axis=1) * lengths / WINDOW  # a short window repeats its flows
    by_share = logit(share.clip(1 - _SURE_SHARE, _SURE_SHARE)) - logit(TUNING.hostile_share)
    return np.maximum(by_share, answer[:, 0] - TUNING.sure_odds)[:, None].astype(np.float32)


def odds_of_flows(answer: np.ndarray) -> np.ndarray | None:
    """Only from a context network."""
    return answer[:, 1:] if answer.shape[1] > WINDOW else None
