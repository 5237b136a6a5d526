"""Runs: settings, data sets, input validation, cached stages, training loop and checkpoints."""
