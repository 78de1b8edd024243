"""The run directory: the journal, stored values, and the claim on a run."""
