"""The DataFrame side of the algorithm: `fit` and `predict`, on `features` and `runtime`."""
