"""What a benign change is made of, ours or a plug-in's. docs/python.md has an example."""

import numpy as np
from numpy.typing import ArrayLike

from detector.errors import InputError
from detector.flows.addresses import addresses_of, format_addresses
from detector.flows.batch import ADDRESS_FIELDS, LARGEST_VALUE, NUMBER_FIELDS, SECOND_US, FlowBatch

_LARGEST_PORT = 65_535
WAYS = ("fwd", "bwd")


class Change:
    """Alters flows, adds benign ones, or both. Each sensor's stream gets a new instance.

    It says only what happens to a flow. The onset and the shape choose the flows, and it sees no label.
    Take all randomness from `draw`, so that the same seed alters the same way.
    """

    added_share = 0.0
    """The chance that a flow is followed by a new one, which `add` makes."""

    def alter(self, flows: "NamedFlows", draw: np.random.Generator) -> None:
        """Change `flows` in place. Attacks are among them."""

    def add(self, flows: "NamedFlows", draw: np.random.Generator) -> None:
        """Turn `flows` into the new flows, in place. They come as copies of the flows that they follow."""


class NamedFlows:
    """A copy of some flows, as columns by name: the features, addresses as text, ports and `protocol`.

    What the sensor does not measure stays absent, whatever it is set to. Ids and times are out of reach.
    """

    def __init__(self, flows: FlowBatch) -> None:
        self._flows = flows

    def __len__(self) -> int:
        return len(self._flows)

    def __getitem__(self, name: str) -> np.ndarray:
        """A copy. An absent feature is NaN, an absent address empty, and an absent port or protocol -1."""
        if name in ADDRESS_FIELDS:
            return np.char.decode(format_addresses(self._flows.headers[name]), errors="replace")
        if name in NUMBER_FIELDS:
            return self._flows.headers[name].copy()
        return self._feature(name).copy()

    def __setitem__(self, name: str, new: ArrayLike) -> None:
        """One value for all flows, or one for each. Where it is NaN, the old value stays."""
        values = np.broadcast_to(new, len(self))
        if name in ADDRESS_FIELDS:
            column = self._flows.headers[name]
            np.copyto(column, addresses_of(values.tolist()), where=column != b"")
        elif name in NUMBER_FIELDS:
            column = self._flows.headers[name]
            is_set = (column >= 0) & ~np.isnan(values)
            largest = 255 if name == "protocol" else _LARGEST_PORT
            if ((values[is_set] < 0) | (values[is_set] > largest)).any():
                raise InputError(f"{name} takes numbers from 0 to {largest}")
            column[is_set] = values[is_set]
        else:
            column = self._feature(name)
            is_set = ~np.isnan(column) & ~np.isnan(values)
            column[is_set] = np.clip(values[is_set], -LARGEST_VALUE, LARGEST_VALUE)

    def clear(self) -> None:
        """Set every feature to 0."""
        self._flows.values[:] *= 0

    def update_totals(self) -> None:
        """Work out totals and rates again, after a change to packets, bytes or duration."""
        self["pkt_count_total"] = self["pkt_count_fwd"] + self["pkt_count_bwd"]
        self["byte_count_total"] = self["byte_count_fwd"] + self["byte_count_bwd"]
        seconds = self["flow_duration"] / SECOND_US
        self["pkt_rate"] = ratio(self["pkt_count_total"], seconds)
        self["byte_rate"] = ratio(self["byte_count_total"], seconds)
        for way in WAYS:
            self[f"{way}_pkt_len_total"] = self[f"byte_count_{way}"]
            self[f"{way}_pkt_rate"] = ratio(self[f"pkt_count_{way}"], seconds)
            self[f"{way}_byte_rate"] = ratio(self[f"byte_count_{way}"], seconds)

    def _feature(self, name: str) -> np.ndarray:
        try:
            return self._flows.column(name)
        except KeyError:
            raise InputError(f"there is no feature {name!r}; detector.flows.vocabulary.FEATURES lists them") from None


def ratio(amount: np.ndarray, base: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(base <= 0, 0, amount / base)
