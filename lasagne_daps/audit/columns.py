"""The names of the table columns and rows that the studies write and the decision rules read."""

RECALL = "AR@100"
AT_LENGTH = f"{RECALL} at T="
UPPER_BOUND, THROUGHPUT, WHOLE_PIPELINE = "Recall upper bound", "Throughput", "C3D and DAPs"
SHORTER, SIMILAR, LONGER = (f"{RECALL}, {k}" for k in ("shorter", "similar length", "longer"))
TARGET, REACHED = f"Target held-out {RECALL}", "Runs that reach it"
STEPS_TO_TARGET, SECONDS_TO_TARGET = "Steps to target", "CPU time to target"

FIT, CONTRAST = "Best tIoU", "Contrast"
CONVERGED, CONTRACTING = "Converged", "Of those, L < 1"
SPREAD_OVER_SEGMENTS, SPREAD_OVER_VIDEOS = "SD over initial segments", "SD over videos"
OTHER_POINTS, OTHER_EVENTS = "Another video's fixed points", "Another video's events"
