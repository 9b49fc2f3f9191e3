"""What lies between `h-net`'s matrix products, each in one pass over rows that are still in the processor's cache."""

import numpy as np

from detector.compiling import compiled, inlined

f32 = np.float32
_SETTLED = 5.5  # beyond it, the normal distribution function is 0 or 1 in float32


@inlined
def _gelu(value: np.float32) -> np.float32:
    """The distribution function is a ratio of polynomials, fitted by least squares to within 2.2e-7."""
    near = min(max(value, f32(-_SETTLED)), f32(_SETTLED))
    square = near * near
    above = f32(-1.720666827e-08) * square + f32(6.028451900e-06)
    above = (above * square + f32(4.746714147e-04)) * square + f32(6.527974886e-03)
    above = (above * square + f32(6.646440752e-02)) * square + f32(3.989419690e-01)
    below = (f32(1.584517675e-04) * square + f32(3.640865865e-03)) * square + f32(4.692146620e-02)
    below = (below * square + f32(3.332615789e-01)) * square + f32(1)
    return value * (f32(0.5) + near * above / below)


@inlined
def _inverse_deviation(rows: np.ndarray, row: int, bias: np.ndarray, epsilon: float) -> np.float32:
    """Of a row plus `bias`, whose mean is 0 already."""
    total = f32(0)
    for column in range(len(bias)):
        value = rows[row, column] + bias[column]
        total += value * value
    return f32(1) / np.sqrt(total / f32(len(bias)) + f32(epsilon))


@compiled
def norm_and_gelu(rows: np.ndarray, bias: np.ndarray, scale: np.ndarray, shift: np.ndarray, epsilon: float) -> None:
    """LayerNorm of centred rows, and then GELU, in place."""
    for row in range(len(rows)):
        inverse = _inverse_deviation(rows, row, bias, epsilon)
        for column in range(rows.shape[1]):
            rows[row, column] = (rows[row, column] + bias[column]) * inverse * scale[column] + shift[column]
    flat = rows.reshape(-1)
    for place in range(len(flat)):
        flat[place] = _gelu(flat[place])


@compiled
def norm_and_add(
    rows: np.ndarray,
    bias: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    epsilon: float,
    flows: np.ndarray,
    out: np.ndarray,
) -> None:
    """LayerNorm of centred rows, added to the flows that they came from."""
    for row in range(len(out)):
        inverse = _inverse_deviation(rows, row, bias, epsilon)
        for column in range(out.shape[1]):
            normalised = (rows[row, column] + bias[column]) * inverse * scale[column] + shift[column]
            out[row, column] = flows[row, column] + normalised


@compiled
def affine_and_gelu(rows: np.ndarray, scales: np.ndarray, shifts: np.ndarray, owners: np.ndarray) -> None:
    """BatchNorm with each row's own scale and shift, and then GELU, in place."""
    for row in range(len(owners)):
        owner = owners[row]
        for column in range(rows.shape[1]):
            rows[row, column] = _gelu(rows[row, column] * scales[owner, column] + shifts[owner, column])


@compiled
def window_means(flows: np.ndarray, members: np.ndarray, clip: float) -> np.ndarray:
    """Of each window's rows, with every value kept within `clip`."""
    means = np.zeros((len(members), flows.shape[1]), np.float32)
    limit = f32(clip)
    share = f32(1 / members.shape[1])
    for window in range(len(members)):
        mean = means[window]
        for step in range(members.shape[1]):
            flow = flows[members[window, step]]
            for column in range(len(mean)):
                mean[column] += min(max(flow[column], -limit), limit) * share
    return means
