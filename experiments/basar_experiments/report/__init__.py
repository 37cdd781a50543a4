"""The report on a run or a sweep."""

from basar_experiments.report.gif import write_gif
from basar_experiments.report.page import write_report

__all__ = ["write_gif", "write_report"]
