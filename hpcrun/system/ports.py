"""A free TCP port for a program that is about to start."""

import contextlib
import random
import socket
from collections.abc import Iterator

# These lie below the ports that the kernel gives out by itself, one of which any process could get
# between our choice and the program's use of it.
_PORTS = range(20000, 32768)


@contextlib.contextmanager
def reserved() -> Iterator[int]:
    """Yield a free TCP port, which no other process of hpcrun on this node gets meanwhile.

    The reservation is the UDP port of that number, which leaves the TCP port to the program.
    """
    for port in random.SystemRandom().sample(_PORTS, 200):
        with socket.socket(type=socket.SOCK_DGRAM) as reservation:
            try:
                reservation.bind(("127.0.0.1", port))
                with socket.socket() as trial:
                    trial.bind(("127.0.0.1", port))
            except OSError:
                continue
            yield port
            return
    raise OSError(f"No port from {_PORTS[0]} to {_PORTS[-1]} is free")
