"""Quix Streams: its hopping count window, and a batching sink that scores."""

import json
import sys
import uuid
from itertools import islice
from typing import Any

from quixstreams import Application
from quixstreams.sinks import BatchingSink

from benchmarks.peers.scoring import BATCH_WINDOWS, PeerModel
from detector.windows.table import STRIDE, WINDOW


def main(servers: str, topic: str, models: str, state: str, port: str) -> None:
    model, group = PeerModel(models, int(port)), uuid.uuid4().hex
    app = Application(servers, consumer_group=group, auto_offset_reset="earliest", state_dir=state, commit_interval=1)
    producer = app.get_producer()

    class Scoring(BatchingSink):
        def write(self, batch: Any) -> None:
            items = iter(batch)
            while part := list(islice(items, BATCH_WINDOWS)):
                for alert in model.alerts([each.key for each in part], [each.value["value"] for each in part]):
                    producer.produce(f"{topic}.peer-alerts", json.dumps(alert), alert["sensor"])
            producer.flush()

    flows = app.dataframe(app.topic(topic, key_deserializer="str")).apply(model.features_of)
    flows.hopping_count_window(count=WINDOW, step=STRIDE).collect().final().sink(Scoring())
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
