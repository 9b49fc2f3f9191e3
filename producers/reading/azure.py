"""Azure's flow logs, which hold many flows in each record as comma-separated tuples."""

from collections.abc import Iterator
from typing import Any

_CONVERSATION = ("time_us", "src_ip", "dst_ip", "src_port", "dst_port", "protocol", "direction")
_COUNTS = ("pkt_count_fwd", "byte_count_fwd", "pkt_count_bwd", "byte_count_bwd")
_DECISION, _SECURITY_GROUP_STATE, _FIRST_COUNT = 7, 8, 9
_STATES = {"B": "begun", "C": "continuing", "E": "ended"}
_NESTS = ("properties", "flowRecords", "flows", "flowGroups")


def is_azure(record: dict[str, Any]) -> bool:
    return "flowRecords" in record or record.get("category") == "NetworkSecurityGroupFlowEvent"


def flows_in(nest: Any) -> Iterator[dict[str, Any]]:
    """Of a virtual network's log, or of a security group's."""
    if isinstance(nest, list):
        for each in nest:
            yield from flows_in(each)
    elif isinstance(nest, dict):
        if isinstance(tuples := nest.get("flowTuples"), list):
            yield from (_flow(str(each).split(",")) for each in tuples)
        yield from flows_in([nest.get(name) for name in _NESTS])


def _flow(cells: list[str]) -> dict[str, Any]:
    """A security group gives a decision and then the state. A virtual network gives one letter for both."""
    flow: dict[str, Any] = dict(zip(_CONVERSATION, cells, strict=False))
    letters = cells[_DECISION : _SECURITY_GROUP_STATE + 1]
    if "D" in letters:
        return flow | {"azure_state": "denied", "pkt_count_bwd": "0", "byte_count_bwd": "0"}
    # Version 1 has neither a state nor counts.
    counts = dict(zip(_COUNTS, cells[_FIRST_COUNT:], strict=False))
    state = next((word for letter, word in _STATES.items() if letter in letters), "allowed")
    return flow | counts | {"azure_state": state}
