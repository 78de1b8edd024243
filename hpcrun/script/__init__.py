"""The script's side of an attempt, below the public calls: submitting, replay and checkpoints."""
