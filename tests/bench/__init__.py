"""Benchmarks against the peers, and the demo."""
