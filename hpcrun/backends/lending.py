"""The bridge of a job that lends its workers: it starts them, and carries the job's reports."""

import contextlib
import json
import os
import socket
import sys
import threading
import traceback
from pathlib import Path
from queue import SimpleQueue

from hpcrun.backends.base import EngineRequest
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.joining import KEY_VARIABLE, LEADERS_TOPIC
from hpcrun.model import codec
from hpcrun.store import joining
from hpcrun.system import handlers


def main() -> None:
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    request = EngineRequest(**json.loads(sys.argv[2]))
    handlers.leave_signals_to_supervisor()
    assert request.credentials
    credentials = joining.read_credentials(Path(request.credentials))
    os.environ |= credentials.variables | {KEY_VARIABLE: request.job_key}

    reports: SimpleQueue[bytes] = SimpleQueue()

    def pass_on(line: bytes) -> None:
        channel.unsent += line + b"\n"
        channel.flush()

    def carry_reports() -> None:
        try:
            mail = dask_engine.DaskMail.at(credentials.address)
            mail.listen(request.job_key, pass_on)
            while True:
                mail.post(LEADERS_TOPIC, reports.get())
        except Exception:
            traceback.print_exc()  # for the log
            channel.socket.shutdown(socket.SHUT_RDWR)  # which ends the loop below

    with contextlib.ExitStack() as cleanup:
        from hpcrun.backends import dask_engine  # late, since Dask's import reads the variables

        if request.workers != 0:
            dask_engine.start_workers(request, credentials.address, cleanup)
        # Reports go on a thread, so that a leader that has gone cannot keep the workers from being
        # ended.
        threading.Thread(target=carry_reports, daemon=True).start()
        while (report := channel.receive()) is not None:
            reports.put(codec.encode(report))
    os._exit(0)  # without waiting for Dask's threads
