"""On PYTHONPATH, makes the FAULT_AT-th of the FAULT_CALLS in FAULT_DIR fail, counted across processes."""

import errno
import io
import os

FOLDER, AT = os.environ["FAULT_DIR"], int(os.environ["FAULT_AT"])
LASTING = os.environ["FAULT_LASTS"] == "from then on"
ERROR = getattr(errno, os.environ.get("FAULT_ERROR", "ENOSPC"))
write = os.write


def faulty(name):
    module = io if name == "open" else os
    real = getattr(module, name)

    def call(target, *args, **kwargs):
        path = os.readlink(f"/proc/self/fd/{target}") if isinstance(target, int) else str(target)
        if (path + "/").startswith(FOLDER + "/"):
            counter = os.open(FOLDER + ".count", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            write(counter, b".")
            count = os.lseek(counter, 0, os.SEEK_CUR)
            os.close(counter)
            if count == AT or (LASTING and count > AT):
                if name == "write":
                    real(target, bytes(args[0][: len(args[0]) // 2]))
                raise OSError(ERROR, os.strerror(ERROR), path)
        return real(target, *args, **kwargs)

    setattr(module, name, call)


for name in os.environ.get("FAULT_CALLS", "write fsync rename link").split():
    faulty(name)
