"""Faust: a table that holds each sensor's last flows as a ring, so that a flow costs one small changelog record."""

import asyncio
import sys
import uuid
from typing import Any

import faust

from benchmarks.peers.scoring import BATCH_WINDOWS, PeerModel
from detector.kafka.topics import DEFAULT_PARTITIONS
from detector.windows.table import STRIDE, WINDOW


async def main(servers: str, topic: str, models: str, state: str, port: str) -> None:
    model = PeerModel(models, int(port))
    app = faust.App(
        uuid.uuid4().hex, broker=f"kafka://{servers}", datadir=state, web_enabled=False, topic_disable_leader=True
    )
    ring, alerts = app.Table("ring", partitions=DEFAULT_PARTITIONS), app.topic(f"{topic}.peer-alerts")

    @app.agent(app.topic(topic, key_type=str))
    async def detect(stream: Any) -> None:
        counts: dict[str, int] = {}
        sensors, windows = [], []
        async for sensor, flow in stream.items():
            count = counts[sensor] = counts.get(sensor, 0) + 1
            ring[f"{sensor}/{count % WINDOW}"] = model.features_of(flow)
            if count >= WINDOW and count % STRIDE == 0:
                sensors.append(sensor)
                windows.append([ring.data[f"{sensor}/{(count + step) % WINDOW}"] for step in range(1, WINDOW + 1)])
            if len(windows) == BATCH_WINDOWS:
                for alert in model.alerts(sensors, windows):
                    await alerts.send(key=alert["sensor"], value=alert)
                sensors, windows = [], []

    app.finalize()
    await app.start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
