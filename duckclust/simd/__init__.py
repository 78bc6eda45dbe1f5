"""Vector intrinsics for kernels, and the tracer that turns NumPy arithmetic into LLVM vector code."""
