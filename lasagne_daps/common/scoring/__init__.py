"""Scoring code shared by DAPs and WS-DEC: per-video scores, unit checks and comparisons.

`comparison` compares any number of results. `reports`, `tables` and `curves` format the outcome,
and `commands` defines the options of both `compare` commands.
"""
