"""Timings of xsdm beside its peers. Run `python -m benchmarks --help`."""
