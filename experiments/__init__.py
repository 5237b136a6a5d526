"""Benchmarks, baselines and scripts. They call the packages, and contain no model logic."""
