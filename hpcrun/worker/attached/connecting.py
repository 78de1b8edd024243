"""Attaching this process to the evaluation or script that has started it."""

import contextlib
import hmac
import os
import socket
import sys

from hpcrun.ipc import attaching as a
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import Warn
from hpcrun.model.errors import HpcrunError
from hpcrun.store.layout import RunDirectory
from hpcrun.system.process_state import process_state
from hpcrun.worker import offer
from hpcrun.worker.attached import identity
from hpcrun.worker.attached.context import AttachedContext

_CONNECTING_S = 60.0
_HAS_STAGE = (
    "what has started it has checkpoints of its own. Use hpcrun.loop or restore in only one of them"
)
_IN_POOL = "it is a worker of a pool. Add --adopt, or use hpcrun.map"


def attach() -> AttachedContext | None:
    """Connect to the supervisor, and return this process's context.

    If it cannot attach, it prints why and returns None. `hpcrun status` gives the reason too.
    """
    try:
        channel = _connect(a.Address.parse(os.environ[offer.ADDRESS]))
    except (OSError, ValueError) as error:
        text = _say_refusal(f"it cannot reach hpcrun ({error})")
        with contextlib.suppress(OSError, HpcrunError):
            RunDirectory.at(os.environ[offer.RUN]).unattached_note.write_text(text)
        return None
    rank = identity.rank()
    answer = _ask_to_attach(channel, rank)
    if isinstance(answer, a.Welcome):
        process_state.offered_owner = os.environ[offer.OWNER]
        return AttachedContext(channel, answer, rank)
    channel.send(Warn(_say_refusal(answer)))
    channel.flush()
    channel.close()
    return None


def _ask_to_attach(channel: Channel, rank: identity.Rank) -> a.Welcome | str:
    """The supervisor's welcome, or a text that says why this process cannot attach."""
    owner = os.environ.get(offer.OWNER, offer.NOBODY)
    if owner == offer.NOBODY:
        return _HAS_STAGE
    if identity.is_worker_of_pool():
        return _IN_POOL
    slot = None if owner == offer.THE_SCRIPT else int(owner)
    channel.send(a.Attach(slot, identity.launch(), rank.number, rank.size))
    channel.flush()
    answer = channel.receive()
    return answer if isinstance(answer, a.Welcome) else "the work that started it has ended"


def _connect(address: a.Address) -> Channel:
    sock = socket.create_connection((address.host, address.port), _CONNECTING_S)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.sendall(address.password)
    # Check that this is the supervisor. Another user may have taken its port, and what arrives here
    # is unpickled.
    if not hmac.compare_digest(sock.recv(len(address.countersign)), address.countersign):
        sock.close()
        raise PermissionError("its password was refused")
    return Channel(sock)


def _say_refusal(why: str) -> str:
    text = f"A process of {os.path.basename(sys.argv[0])} saves and reports nothing, since {why}."
    print(f"hpcrun: Warning: {text}", file=sys.stderr)
    return text
