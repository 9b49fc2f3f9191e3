"""The `log` scaler in one pass. NumPy's logarithm takes ten times as long on processors without AVX-512."""

import numpy as np

from detector.compiling import compiled, inlined

f32 = np.float32
_MANTISSA_BITS = 23
_ROOT_HALF_BITS = 0x3F3504F3  # the float32 nearest to the square root of a half


@inlined
def log_from_1(value: np.float32) -> np.float32:
    """Of a value from 1 up, to within a float32's rounding. It is split into a power of 2 and a factor near 1."""
    bits = f32(value).view(np.int32)
    exponent = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS)
    factor = np.int32(bits - np.int32(exponent << _MANTISSA_BITS)).view(np.float32)
    ratio = (factor - f32(1)) / (factor + f32(1))
    square = ratio * ratio
    series = f32(2) + square * (f32(2 / 3) + square * (f32(2 / 5) + square * (f32(2 / 7) + square * f32(2 / 9))))
    return f32(exponent) * f32(0.6931471805599453) + ratio * series


@compiled
def scale_logs(values: np.ndarray, centre: np.ndarray, spread: np.ndarray, clip: float) -> np.ndarray:
    """The first `len(centre)` columns of `values`. An absent feature becomes 0."""
    scaled = np.empty((len(values), len(centre)), np.float32)
    limit = f32(clip)
    for row in range(len(values)):
        for column in range(len(centre)):
            value = values[row, column]
            size = log_from_1(f32(1) + abs(value))
            standard = ((size if value >= 0 else -size) - centre[column]) / spread[column]
            scaled[row, column] = min(max(standard, -limit), limit) if value == value else f32(0)
    return scaled
