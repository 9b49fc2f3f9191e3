"""The networks that a checkpoint can name."""

from collections.abc import Callable
from functools import partial

from detector.errors import InputError
from detector.networks.network import Network
from detector.networks.tch_net import TCHNet

NETWORKS: dict[str, Callable[[int, int], Network]] = {
    "tch-net": partial(TCHNet, branches=("temporal", "statistical")),
    "t-net": partial(TCHNet, branches=("temporal",)),
    "h-net": partial(TCHNet, branches=("statistical",)),
}


def build_network(name: str, features: int, window: int) -> Network:
    if name not in NETWORKS:
        raise InputError(f"unknown network {name!r}; choose from {', '.join(NETWORKS)}")
    return NETWORKS[name](features, window)
