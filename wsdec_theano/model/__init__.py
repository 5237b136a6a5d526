"""The captioner g and the localizer l as Lasagne layers, with their vocabulary and batches."""
