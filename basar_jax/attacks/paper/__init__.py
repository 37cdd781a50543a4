"""The paper's own attack, and its sub-routines."""
