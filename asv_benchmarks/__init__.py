"""Benchmarks for asv (`bench_*.py`), and the workloads they share with `scripts/compare.py`."""
