"""The audit's measurements of WS-DEC."""
