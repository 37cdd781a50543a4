"""`whitebox`: the search from gradients."""
