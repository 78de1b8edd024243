"""Constants of Unix sockets that other systems lack. No channel is opened there."""

import socket
import struct

from hpcrun.system import IS_LINUX

DESCRIPTOR = struct.Struct("i")  # a descriptor as it is attached to a message
NO_SIGPIPE = int(socket.MSG_NOSIGNAL) if IS_LINUX else 0
DONT_WAIT = int(socket.MSG_DONTWAIT) if IS_LINUX else 0
ROOM_FOR_A_DESCRIPTOR = socket.CMSG_SPACE(DESCRIPTOR.size) if IS_LINUX else 0
