"""What the network's habits say about the other end of some conversations."""

import numpy as np

from detector.analysers.behaviour.habits import SLOT_US, Habits, pair_keys
from detector.analysers.behaviour.wording import counted, service
from detector.analysers.finding import Conversation
from detector.flows.batch import DAY_US
from detector.flows.home import Direction

EVERYDAY_PORTS = (21, 22, 25, 53, 80, 110, 123, 143, 443, 465, 587, 853, 993, 995, 1883, 3478, 5222, 5223, 5228, 8883)
"""The web, mail, name and time services, and the push services of phones and devices."""
RARE = 2
"""The most home hosts that use a rare peer. Infections spread slowly, and software is on every machine."""


def clients(totals: np.ndarray, habits: Habits) -> np.ndarray:
    """How many home hosts use each one's server."""
    return habits.hosts.values(totals["dst"], "clients")


def is_outside(totals: np.ndarray) -> np.ndarray:
    """Whether each one's server is not ours."""
    return np.isin(totals["direction"], (Direction.OUTBOUND, Direction.EXTERNAL))


def is_new_pair(totals: np.ndarray, habits: Habits) -> np.ndarray:
    """Whether the two hosts first met in this conversation or just before it."""
    return habits.pairs.values(pair_keys(totals), "first_us") >= totals["opened_us"] - SLOT_US


def is_new_peer(totals: np.ndarray, habits: Habits) -> np.ndarray:
    """Whether the server was first seen lately, after the network had been watched for a day."""
    first_us = habits.hosts.values(totals["dst"], "first_us")
    return (first_us >= (habits.since_us or 0) + DAY_US) & (first_us >= totals["opened_us"] - DAY_US)


def ends(totals: np.ndarray) -> tuple[str, str]:
    """The client and the service of one conversation."""
    flow = Conversation.of(totals[0])
    return flow.src_ip or "", service(flow.dst_ip or "", flow.dst_port)


def standing(totals: np.ndarray, habits: Habits) -> str:
    others = int(clients(totals, habits)[0]) - 1
    words = "no other host uses it" if others < 1 else f"it is known to {counted(others, 'other host')}"
    return words + (", and it is new to this network" if is_new_peer(totals, habits)[0] else "")
