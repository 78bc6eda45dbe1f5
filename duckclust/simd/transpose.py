"""Matrix transposition in 8 × 8 blocks held in registers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel

BLOCK_SIZE = 8


@inner_kernel
def transpose_block(
    source: Array, row_count: int, column_count: int, out: Array, row_offset: int, column_offset: int
) -> None:
    """Set out[row_offset + i, column_offset + j] = source[j, i] for j < row_count, i < column_count."""
    vectorized_count = column_count // BLOCK_SIZE * BLOCK_SIZE if row_count == BLOCK_SIZE else 0
    for i in range(0, vectorized_count, BLOCK_SIZE):
        _transpose_square(source, i, out, row_offset + i, column_offset)
    for j in range(row_count):
        for i in range(vectorized_count, column_count):
            out[np.uintp(row_offset + i), np.uintp(column_offset + j)] = source[j, np.uintp(i)]


@intrinsic
def _transpose_square(
    typing_context: Any, source: Any, source_column: Any, out: Any, row_offset: Any, column_offset: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector_type = ir.VectorType(context.get_data_type(out.dtype), BLOCK_SIZE)
        align = out.dtype.bitwidth // 8

        def get_pointer(array: Any, row: Any, column: Any) -> Any:
            offset = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
            return builder.bitcast(builder.gep(array.data, [offset]), vector_type.as_pointer())

        def interleave_vectors(a: Any, b: Any, half: int) -> Any:
            shuffle_mask = [half * BLOCK_SIZE // 2 + i // 2 + i % 2 * BLOCK_SIZE for i in range(BLOCK_SIZE)]
            return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), BLOCK_SIZE), shuffle_mask))

        a, b = (context.make_array(array_type)(context, builder, args[i]) for array_type, i in ((source, 0), (out, 2)))
        index_type = args[1].type
        vectors = [builder.load(get_pointer(a, index_type(j), args[1]), align=align) for j in range(BLOCK_SIZE)]
        for _ in range(3):  # three perfect shuffles
            pairs = zip(vectors[: BLOCK_SIZE // 2], vectors[BLOCK_SIZE // 2 :], strict=True)
            vectors = [interleave_vectors(x, y, half) for x, y in pairs for half in (0, 1)]
        for i, row in enumerate(vectors):
            builder.store(row, get_pointer(b, builder.add(args[3], index_type(i)), args[4]), align=align)

    return types.void(source, types.intp, out, types.intp, types.intp), generate
