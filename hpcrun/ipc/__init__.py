"""Between processes: channels, messages, signals, and starting and ending them."""
