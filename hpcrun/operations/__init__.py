"""One module for each thing that users do to a run."""
