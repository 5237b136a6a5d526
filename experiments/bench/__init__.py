"""`make bench`: our speed and that of the baselines, measured in one run on the same cores."""
