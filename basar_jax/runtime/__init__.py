"""Run a search: one step for a batch, and the loops, threads and memory around it."""
