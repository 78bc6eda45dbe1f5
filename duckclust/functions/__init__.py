"""One module per SQL function: its declaration and its body.

Declarations are read at import and at bind time, so everything that needs numba is a lazy import.
"""
