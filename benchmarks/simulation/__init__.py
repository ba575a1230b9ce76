"""The scenarios of `benchmarks.coverage`. Each calls the real functions of `fairtrial.stats`."""
