"""driftgate's Python API. docs/python.md shows it in use; everything else in these packages is internal."""

from detector.errors import BrokerError, CheckpointError, DriftgateError, InputError, MessageError
from driftgate.api import Model, alerts, evaluate, load, score, train

__all__ = [
    "BrokerError",
    "CheckpointError",
    "DriftgateError",
    "InputError",
    "MessageError",
    "Model",
    "alerts",
    "evaluate",
    "load",
    "score",
    "train",
]
