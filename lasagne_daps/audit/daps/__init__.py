"""The audit's measurements of DAPs."""
