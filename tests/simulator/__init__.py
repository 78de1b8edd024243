"""Whole runs of the supervisor's real core, against a model script and model workers on a virtual clock.

`scenario` draws a run and its faults from a seed, `attempt` plays one attempt of it, and `invariants` watches.
"""
