"""One attempt: a core that decides (`attempt` and below), and a `driver` that does what it says."""
