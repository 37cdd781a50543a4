"""`arc` and `scores`: searches along the decision boundary, from labels or from scores."""
