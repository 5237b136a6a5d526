"""Beam search, Algorithm 2, and loading and running trained models."""
