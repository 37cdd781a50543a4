"""Data sets, commands, run folders and reports."""
