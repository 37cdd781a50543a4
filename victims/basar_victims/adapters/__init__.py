"""Ways to reach a model that was made elsewhere."""
