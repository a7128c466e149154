"""What the tests, the benchmarks and the demo share. Each object owns its processes."""
