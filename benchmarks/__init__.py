"""The benchmarks. Each takes an empty Site, drives real processes on it, and yields Figures."""
