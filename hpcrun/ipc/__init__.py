"""Between processes: channels, the messages on them, and waiting for those."""
