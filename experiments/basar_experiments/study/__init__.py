"""The paper's three perceptual studies: pages for participants, and their scoring."""

from basar_experiments.study.building import build_study
from basar_experiments.study.scoring import score_study

__all__ = ["build_study", "score_study"]
