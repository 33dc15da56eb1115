"""Which recipe's data trains the best estimator."""
