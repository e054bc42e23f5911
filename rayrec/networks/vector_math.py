"""exp and log for numba's loops over float32. Numba would call those of `math` one value at a time."""

import math

import numpy as np
from numpy import float32

from rayrec.core.compiling import compiled_with

_LN2 = math.log(2)
_EXP2 = tuple(float32(_LN2**n / math.factorial(n)) for n in range(6, -1, -1))
_ATANH = tuple(float32(2 / n) for n in (9, 7, 5, 3, 1))
_ROOT_HALF = int(float32(0.5**0.5).view(np.int32))

kernel = compiled_with(error_model="numpy", fastmath={"contract"})
_inlined = compiled_with(error_model="numpy", fastmath={"contract"}, forceinline=True)
"""LLVM would leave a call in some loops, which then take one value at a time."""


@_inlined
def exp(x: float32) -> float32:
    """It levels off at 2 to the ±64, and NaN gives the lower level."""
    power = x * float32(1 / _LN2)
    power = min(power, float32(64)) if power > -64 else float32(-64)
    whole = np.rint(power)
    value = float32(0)
    for coefficient in _EXP2:
        value = value * (power - whole) + coefficient
    return value * np.int32((np.int32(whole) + 127) << 23).view(float32)


@_inlined
def log(x: float32) -> float32:
    """For a positive, finite x."""
    bits = float32(x).view(np.int32)
    whole = np.int32(np.int32(bits - _ROOT_HALF) >> 23)
    near_one = np.int32(bits - (whole << 23)).view(float32)
    ratio = (near_one - float32(1)) / (near_one + float32(1))
    series = float32(0)
    for coefficient in _ATANH:
        series = series * (ratio * ratio) + coefficient
    return float32(whole) * float32(_LN2) + ratio * series
