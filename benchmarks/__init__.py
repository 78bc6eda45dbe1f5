"""Benchmarks of duckclust, through SQL, against peer libraries. Run `python -m benchmarks --help`."""
