"""Labeling proposals, which is not part of the paper: the classifiers and their training."""
