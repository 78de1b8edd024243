"""Optuna. The study stays in the script, and an objective's use of its trial is a question."""

from hpcrun.adopt.adoption import Adoption
from hpcrun.adopt.optuna import optimizing, storage


def adopt(adoption: Adoption) -> None:
    storage.adopt(adoption)
    optimizing.adopt(adoption)
