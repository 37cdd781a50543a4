"""Count every query, keep the best distance, and confirm it."""
