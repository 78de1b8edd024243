"""The decisions of one attempt: events in, instructions out, with no clock and no I/O."""
