"""Building blocks of both networks: dropout, input standardization and optimizers."""
