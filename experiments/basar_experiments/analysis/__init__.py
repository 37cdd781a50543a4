"""From finished runs to figures, warnings and verdicts. Every function is pure."""
