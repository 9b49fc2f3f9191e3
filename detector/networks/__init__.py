"""The networks that a checkpoint can name."""

from collections.abc import Mapping
from functools import cache, partial

from detector.errors import InputError
from detector.networks import baselines, tad_ids
from detector.networks.network import Blueprint, FlowNetwork, Network, Silent
from detector.networks.set_net import SetNet
from detector.networks.tch_net import TCHNet
from detector.plugins import with_plugins

__all__ = ["Blueprint", "FlowNetwork", "Network", "blueprint_named", "blueprints", "build_network"]

DEFAULT_NETWORK = "set-net"
NO_CLASSIFIER = "baseline"
"""What a checkpoint made from unlabelled traffic names."""

_per_flow = partial(Blueprint, features=tad_ids.COLUMNS, scaler="standard", recipe="tad-ids")
_OWN = {
    "set-net": Blueprint(SetNet, features="all", scaler="log", recipe="episodes"),
    "h-net": Blueprint(partial(TCHNet, branches=("statistical",)), features="all", scaler="log", recipe="mixed"),
    "t-net": Blueprint(partial(TCHNet, branches=("temporal",))),
    "tch-net": Blueprint(TCHNet),
    "tch-net-path1": Blueprint(partial(TCHNet, multi_scale=False)),
    "tch-net-concat": Blueprint(partial(TCHNet, gated=False)),
    "tch-net-no-reconstruction": Blueprint(partial(TCHNet, reconstruction=False)),
    "tch-net-no-coral": Blueprint(partial(TCHNet, coral=False)),
    "tch-net-core": Blueprint(partial(TCHNet, multi_scale=False, gated=False, reconstruction=False, coral=False)),
    **{name: Blueprint(build) for name, build in baselines.NETWORKS.items()},
    "tad-ids": _per_flow(partial(tad_ids.Grouped, attention=True)),
    "grouped": _per_flow(partial(tad_ids.Grouped, attention=False)),
    "flat-mlp": _per_flow(tad_ids.FlatMLP),
}


@cache
def blueprints() -> Mapping[str, Blueprint]:
    """Every network that can be trained."""
    return with_plugins(_OWN, "driftgate.networks", Blueprint)


def blueprint_named(name: str) -> Blueprint:
    if name not in blueprints():
        raise InputError(
            f"unknown network {name[:40]!r}; install its plug-in, or choose from {', '.join(blueprints())}"
        )
    return blueprints()[name]


def build_network(name: str, features: int, window: int) -> Network:
    return Silent() if name == NO_CLASSIFIER else blueprint_named(name).build(features, window)
