"""Inference for checkpoints that store `classifier.*` weights. Training no longer writes those."""
