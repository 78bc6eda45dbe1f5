"""Groups of distinct points in canonical order, from rows, transposed rows or a distance table."""
