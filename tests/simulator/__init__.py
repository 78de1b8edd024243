"""Whole runs in one process, drawn from a seed.

The supervisor's real core meets a model script and model workers on a virtual clock: `scenario`
draws a run and its faults, `attempt` plays one attempt of it, and `invariants` watches.

In `replay`, the script's real side meets a model supervisor.
"""
