"""The report on runs or assessments: its words, tables, charts and page."""

from basar_experiments.analysis import attempts

__all__ = ["attempts"]
