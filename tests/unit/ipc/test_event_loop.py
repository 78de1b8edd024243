"""The supervisor's loop."""

import socket
import threading

from hpcrun.ipc.channel import Channel
from hpcrun.ipc.loop import Loop
from hpcrun.ipc.messages import Notice


def test_a_peer_that_is_slow_to_read_holds_nothing_up_and_gets_all():
    ours, theirs = map(Channel, socket.socketpair())
    loop = Loop()
    loop.watch(ours, lambda messages: None, lambda: None)
    large = Notice("x" * 4_000_000)
    loop.send(ours, large)
    loop.flush()
    assert ours.unsent
    received = []
    reader = threading.Thread(target=lambda: received.append(theirs.receive()), daemon=True)
    reader.start()
    while ours.unsent:
        loop.wait(3600)  # only room in the socket ends this
        loop.flush()
    reader.join()
    assert received == [large]
