"""Training the proposal network: automatic settings, windows, anchors, targets and the trainer."""
