"""An objective can pickle its trial, as part of a checkpoint or of a user attribute."""

from hpcrun.adopt.optuna.trial import _ask, _ForwardingStorage, _Trial

__all__ = ["_ForwardingStorage", "_Trial", "_ask"]
