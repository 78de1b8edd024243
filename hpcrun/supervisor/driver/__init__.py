"""What stands between the core and the world: sockets, signals, the clock and the disk."""
