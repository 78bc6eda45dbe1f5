"""Large arrays as JSON values, without loss: little-endian bytes, compressed with Zstandard, in Base64."""

import base64
from compression import zstd

import numpy as np

from duckclust.preprocessing.transform import Stored
from duckclust.runtime.arrays import Array


def pack_array(values: Array) -> Stored:
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    data = base64.b64encode(zstd.compress(values.tobytes(), 1)).decode()
    return {"dtype": values.dtype.str, "shape": list(values.shape), "data": data}


def unpack_array(stored: Stored) -> Array:
    """Return a writable array, since numba compiles a kernel again for a read-only one."""
    values = np.frombuffer(zstd.decompress(base64.b64decode(stored["data"])), stored["dtype"])
    return values.reshape(stored["shape"]).astype(values.dtype.newbyteorder("="))
