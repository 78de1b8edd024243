"""Records, run state, messages between processes, and errors."""
