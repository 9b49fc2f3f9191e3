"""What lies around `set-net`'s two matrix products. A flow is a column, so that each loop runs along many flows."""

import numpy as np

from detector.compiling import compiled, inlined
from detector.flows.log_scaling import log_from_1
from detector.networks.set_net import FURTHEST_DEVIATION, JUDGING, KINDS, KNOWN_BONUS, PORT_BINS, SHAPE, VIEWS
from detector.windows.table import WINDOW

f32 = np.float32
# The rows of the readings, which `describe` turns into all that `judge` needs.
SHAPE_ROW = VIEWS * KINDS
ALONE_ROW = SHAPE_ROW + SHAPE
FAMILY_ROW = ALONE_ROW + JUDGING
SUSPICION_ROW = FAMILY_ROW
KNOWN_ROW = FAMILY_ROW + 1
DESCRIBED_ROWS = FAMILY_ROW + 2
_COMPANY = VIEWS + 4


@inlined
def _exp(value: np.float32) -> np.float32:
    """To within a float32's rounding, as a power of 2 times a series. Unlike the library's, it runs in vectors."""
    near = min(max(value, f32(-80)), f32(80))
    twos = np.floor(near * f32(1.4426950408889634) + f32(0.5))
    rest = near - twos * f32(0.6931471805599453)
    series = f32(1 / 24) + rest * (f32(1 / 120) + rest * f32(1 / 720))
    series = f32(1) + rest * (f32(1) + rest * (f32(1 / 2) + rest * (f32(1 / 6) + rest * series)))
    return series * np.int32((np.int32(twos) + np.int32(127)) << np.int32(23)).view(np.float32)


@inlined
def _sigmoid(odds: np.float32) -> np.float32:
    return f32(1) / (f32(1) + _exp(-odds))


@compiled
def deviate(flows: np.ndarray, scale: np.ndarray, shift: np.ndarray, out: np.ndarray, squares: np.ndarray) -> None:
    """The features' BatchNorm, clipped, into the rows of `out`, and each flow's sum of squares."""
    limit = f32(FURTHEST_DEVIATION)
    for flow in range(len(flows)):
        total = f32(0)
        for feature in range(len(scale)):
            value = min(max(flows[flow, feature] * scale[feature] + shift[feature], -limit), limit)
            out[flow, feature] = value
            total += value * value
        squares[flow] = total


@compiled
def memberships(readings: np.ndarray) -> None:
    """A softmax over each view's kinds, in place."""
    flows = readings.shape[1]
    for first in range(0, VIEWS * KINDS, KINDS):
        highest = readings[first].copy()
        total = np.zeros(flows, np.float32)
        for kind in range(first + 1, first + KINDS):
            for flow in range(flows):
                highest[flow] = max(highest[flow], readings[kind, flow])
        for kind in range(first, first + KINDS):
            row = readings[kind]
            for flow in range(flows):
                row[flow] = _exp(max(row[flow] - highest[flow], f32(-30)))  # any lower would give slow subnormals
                total[flow] += row[flow]
        for flow in range(flows):
            total[flow] = f32(1) / total[flow]
        for kind in range(first, first + KINDS):
            row = readings[kind]
            for flow in range(flows):
                row[flow] *= total[flow]


@compiled
def add_family_ports(readings: np.ndarray, bins: np.ndarray, by_port: np.ndarray) -> None:
    for family in range(len(by_port)):
        row = readings[FAMILY_ROW + family]
        for flow in range(len(bins)):
            row[flow] += by_port[family, bins[flow]]


@compiled
def describe(
    readings: np.ndarray, rarities: np.ndarray, kind_affine: np.ndarray, rarity: np.ndarray, suspicion: np.ndarray
) -> None:
    """In place. `rarities` come with the sums of squares of the ports and the features in their last two rows.

    `rarity` and `suspicion` are layers, each row's bias after its weights.
    """
    flows = readings.shape[1]
    rarities[:VIEWS] = 0
    for kind in range(VIEWS * KINDS):
        row = readings[kind]
        squares = rarities[kind // KINDS]
        scale = kind_affine[0, kind]
        shift = kind_affine[1, kind]
        for flow in range(flows):
            row[flow] = row[flow] * scale + shift
            squares[flow] += row[flow] * row[flow]
    flat = rarities.reshape(-1)
    for place in range(len(flat)):
        flat[place] = log_from_1(f32(1) + flat[place])

    known = readings[FAMILY_ROW + 1].copy()
    for family in range(FAMILY_ROW + 2, len(readings)):
        for flow in range(flows):
            known[flow] = max(known[flow], readings[family, flow])
    readings[KNOWN_ROW] = known - readings[FAMILY_ROW]

    suspected = np.full(flows, suspicion[JUDGING], np.float32)
    for unit in range(JUDGING):
        row = readings[ALONE_ROW + unit]
        for source in range(len(rarities)):
            weight = rarity[unit, source]
            for flow in range(flows):
                row[flow] += weight * rarities[source, flow]
        bias = rarity[unit, len(rarities)]
        weight = suspicion[unit]
        for flow in range(flows):
            row[flow] += bias
            suspected[flow] += weight * max(row[flow], f32(0))
    for flow in range(flows):
        suspected[flow] = _sigmoid(suspected[flow])
    readings[SUSPICION_ROW] = suspected


@inlined
def _gather(described: np.ndarray, members: np.ndarray, window: np.ndarray) -> None:
    first = members[0]
    is_in_a_row = True
    for place in range(WINDOW):
        is_in_a_row &= members[place] == first + place
    for row in range(DESCRIBED_ROWS):
        if is_in_a_row:
            flows = described[row, first : first + WINDOW]
            for place in range(WINDOW):
                window[row, place] = flows[place]
        else:
            for place in range(WINDOW):
                window[row, place] = described[row, members[place]]


@inlined
def _kind_crowding(window: np.ndarray, company: np.ndarray) -> None:
    for kind in range(VIEWS * KINDS):
        mean = f32(0)
        for place in range(WINDOW):
            mean += window[kind, place]
        mean *= f32(1 / WINDOW)
        for place in range(WINDOW):
            company[kind // KINDS, place] += mean * window[kind, place]


@inlined
def _port_company(window: np.ndarray, bins: np.ndarray, affine: np.ndarray, company: np.ndarray) -> None:
    """A flow's normalised ports are the shift, plus the scale in its own bin. So sums over the bins are short."""
    shared = f32(0)
    for each in range(PORT_BINS):
        shared += affine[1, each] * affine[1, each]
    for other in range(WINDOW):
        own = bins[other]
        shared += affine[0, own] * affine[1, own] * f32(1 / WINDOW)
        suspicion = window[SUSPICION_ROW, other]
        for place in range(WINDOW):
            is_same = f32(bins[place] == own)
            company[VIEWS, place] += is_same
            company[VIEWS + 3, place] += is_same * suspicion
    for place in range(WINDOW):
        scale = affine[0, bins[place]]
        mean = company[VIEWS, place] * f32(1 / WINDOW) * scale + affine[1, bins[place]]
        company[VIEWS, place] = shared + scale * mean


@inlined
def _like_company(window: np.ndarray, company: np.ndarray) -> None:
    for other in range(WINDOW):
        suspicion = window[SUSPICION_ROW, other]
        for place in range(WINDOW):
            distance = f32(1)
            for row in range(SHAPE_ROW, SHAPE_ROW + SHAPE):
                gap = window[row, place] - window[row, other]
                distance += gap * gap
            likeness = f32(1) / (distance * distance)
            company[VIEWS + 1, place] += likeness
            company[VIEWS + 2, place] += likeness * suspicion


@compiled
def judge(
    described: np.ndarray,
    bins: np.ndarray,
    members: np.ndarray,
    port_affine: np.ndarray,
    weights: np.ndarray,
    verdict: np.ndarray,
) -> np.ndarray:
    """(windows, 2 + WINDOW). `weights` are those of the company layer, and `verdict` has its bias last."""
    answer = np.empty((len(members), 2 + WINDOW), np.float32)
    window = np.empty((DESCRIBED_ROWS, WINDOW), np.float32)
    window_bins = np.empty(WINDOW, np.int32)
    company = np.empty((_COMPANY, WINDOW), np.float32)
    flat = company.reshape(-1)
    odds = np.empty(WINDOW, np.float32)
    for number in range(len(members)):
        _gather(described, members[number], window)
        for place in range(WINDOW):
            window_bins[place] = bins[members[number, place]]
            odds[place] = verdict[JUDGING]
        flat[:] = 0
        _kind_crowding(window, company)
        _port_company(window, window_bins, port_affine, company)
        _like_company(window, company)
        for place in range(_COMPANY * WINDOW):
            flat[place] = log_from_1(f32(1) + max(flat[place], f32(0)))
        for unit in range(JUDGING):
            for place in range(WINDOW):
                value = window[ALONE_ROW + unit, place]
                for source in range(_COMPANY):
                    value += weights[unit, source] * company[source, place]
                odds[place] += verdict[unit] * max(value, f32(0))
        surest = window[KNOWN_ROW, 0]
        intruders = f32(0)
        for place in range(WINDOW):
            intruders += _sigmoid(odds[place])
        for place in range(WINDOW):
            surest = max(surest, window[KNOWN_ROW, place])
            answer[number, 2 + place] = max(odds[place], window[KNOWN_ROW, place] + f32(KNOWN_BONUS))
        answer[number, 0] = intruders * f32(1 / WINDOW)
        answer[number, 1] = surest
    return answer
