"""What is known at bind time: fields, column selection, options and settings. Nothing here imports numba."""
