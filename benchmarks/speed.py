"""Runs driftgate and its peers in turn on the same flows and weights, and prints medians and ratios."""

from contextlib import ExitStack

import torch

from benchmarks import networks, streams
from benchmarks.rig import bench_for, parser_for
from detector.kafka.cluster import Cluster
from driftgate.brokers.apache import apache_broker

_OFFLINE = {"network": networks.networks, "accuracy": networks.accuracy, "file": networks.from_a_file}
_ON_KAFKA = {
    "peers": streams.peers,
    "set-net": streams.default_network,
    "tch-net": streams.large_network,
    "scaling": streams.scaling,
    "latency": streams.latency,
    "devices": streams.devices,
}
_PARTS = [*_OFFLINE, *_ON_KAFKA, "workers"]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", action="append", choices=_PARTS, help="one part; repeat for more")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="one round on a quarter of the flows, for a rough figure")
    arguments = parser.parse_args()
    repeats = 1 if arguments.quick else arguments.repeats
    torch.set_num_threads(1)
    with ExitStack() as stack:
        bench = stack.enter_context(bench_for(arguments))
        broker = None
        for part in arguments.only or _PARTS:
            if part in _OFFLINE:
                _OFFLINE[part](bench, repeats)
                continue
            broker = broker or stack.enter_context(apache_broker())
            if part == "workers":
                streams.scale_out(Cluster(broker.address), bench, repeats, broker.process_id)
            else:
                _ON_KAFKA[part](Cluster(broker.address), bench, repeats)


if __name__ == "__main__":
    main()
