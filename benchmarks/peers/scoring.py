"""What both peers do apart from their framework: pick features, and score windows in micro-batches."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from prometheus_client import Counter, start_http_server

from detector.flows.vocabulary import FEATURES, columns_of
from detector.models.folder import ModelFolder
from detector.windows.table import STRIDE

BATCH_WINDOWS = 256


class PeerModel:
    def __init__(self, models: str, metrics_port: int) -> None:
        self._checkpoint = ModelFolder(models).load()
        self.features_of = itemgetter(*self._checkpoint.manifest.scaler.features)
        self._flows = Counter("driftgate_flows_consumed", "Flows in scored windows")
        start_http_server(metrics_port, "127.0.0.1")

    @torch.inference_mode()
    def alerts(self, sensors: Sequence[str], windows: Sequence[Sequence[Sequence[float]]]) -> list[dict[str, Any]]:
        """One for each sensor with a flagged window in the batch."""
        manifest = self._checkpoint.manifest
        values = np.full((len(windows), manifest.window, len(FEATURES)), np.nan, np.float32)
        values[:, :, columns_of(manifest.scaler.features)] = np.array(windows, np.float32)
        logits = self._checkpoint.network(torch.from_numpy(manifest.scaler.scale(values)))
        odds = (logits[:, 1] - logits[:, 0]).tolist()
        self._flows.inc(STRIDE * len(windows))
        flagged = {
            sensor: each for sensor, each in zip(sensors, odds, strict=True) if each > manifest.thresholds.classifier
        }
        return [{"sensor": sensor, "odds": each} for sensor, each in flagged.items()]
