"""Whether an evaluation ends early."""
