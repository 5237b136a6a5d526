"""Algorithm 1, and the trainer that supplies its batches."""
