"""Confident detections as spreadsheets, as files for annotation tools, and as video clips."""
