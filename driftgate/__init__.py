"""driftgate's Python API. docs/python.md shows it in use."""

from driftgate import shadowing  # noqa: F401, I001  (it must run before anything imports `detector`)
from detector.errors import BrokerError, CheckpointError, DriftgateError, InputError, MessageError
from driftgate.api import Figures, Model, alerts, evaluate, hunt, load, score, train, train_baseline, window_scores

__version__ = "0.1.0"

__all__ = [
    "BrokerError",
    "CheckpointError",
    "DriftgateError",
    "Figures",
    "InputError",
    "MessageError",
    "Model",
    "alerts",
    "evaluate",
    "hunt",
    "load",
    "score",
    "train",
    "train_baseline",
    "window_scores",
]
