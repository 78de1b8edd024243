"""Rehearsing a script in a scratch folder: `hpcrun check` and `hpcrun debug`."""
