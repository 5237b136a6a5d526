"""Visualize results as subtitles or as an interactive HTML timeline."""

from lasagne_daps.common.viewing.cues import Cue, write_webvtt
from lasagne_daps.common.viewing.timeline import write_timeline

__all__ = ["Cue", "write_timeline", "write_webvtt"]
