"""The supervisor's loop."""

import errno
import socket
import threading

import pytest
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


def failing_channel(error):
    class Failing(socket.socket):
        def send(self, *args):
            raise error

        recvmsg = send

    return Channel(Failing(socket.AF_UNIX))


@pytest.mark.parametrize("code", [errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH])
def test_a_peer_on_a_dead_node_is_gone(code):
    channel = failing_channel(OSError(code, "The node is dead"))
    channel.send(Notice("x"))
    channel.flush()
    assert (channel.unsent, channel.arrived(), channel.ended) == (b"", [], True)
    channel.close()


@pytest.mark.parametrize("error", [OSError(errno.ENOMEM, "No memory"), TimeoutError("An alarm")])
def test_other_errors_are_not_taken_for_a_peer_that_is_gone(error):
    channel = failing_channel(error)
    channel.send(Notice("x"))
    for act in (channel.flush, channel.arrived):
        with pytest.raises(type(error)):
            act()
    channel.close()
