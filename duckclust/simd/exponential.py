"""The exponential of a register. LLVM would call the C library one lane at a time."""

import math
from typing import Any

import numpy as np
from numba.extending import intrinsic

from duckclust.simd.lanes import TracedVector

_MIN_EXPONENT = -300.0  # Smaller results are flushed to 0, so that products of them are not subnormal.


@intrinsic
def exp_lanes(typing_context: Any, register: Any) -> Any:
    """Return e ** register, to a relative error of about 1e-14."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        exponent: Any = TracedVector(builder, args[0])
        result: Any = np.where(exponent > _MIN_EXPONENT, np.power(math.e, exponent), 0.0)
        return result.value

    return register(register), generate
