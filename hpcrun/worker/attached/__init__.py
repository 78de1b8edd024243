"""A process that an evaluation or the script has started, and that uses its checkpoints."""
