"""The figures and verdicts that users' own programs may work out from a table of attempts."""

from basar_experiments.analysis.estimates import accuracy, quantile, robust_accuracy
from basar_experiments.analysis.verdict import compare, doubts_of

__all__ = ["accuracy", "compare", "doubts_of", "quantile", "robust_accuracy"]
