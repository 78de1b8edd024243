"""The user's signal handlers may exit, raise or call hpcrun at any moment, and no message is torn or lost."""

import pytest

# After `signal_in(method, ...)`, a signal comes at the worst moment: the socket's method has worked, and its caller has
# yet to hear of that. A send takes only part of a line, as when the socket is full.
WORST_MOMENT = """
    import socket

    def signal_in(method, number):
        original = getattr(socket.socket, method)
        pid = os.getpid()

        def signalling(self, first, *rest):
            if os.getpid() != pid:
                return original(self, first, *rest)
            outcome = original(self, first[:9] if method == "send" else first, *rest)
            delattr(socket.socket, method)
            signal.raise_signal(number)
            return outcome

        setattr(socket.socket, method, signalling)

    def time_out(*_):
        raise TimeoutError
"""


def test_a_handler_that_exits_while_the_script_submits_suspends_the_run(lab):
    lab.script(f"""{WORST_MOMENT}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    def cost(n):
        if n == 3 and flag("signal"):
            signal_in("send", signal.SIGTERM)
        return 1
    print("RESULT", sum(hpcrun.map(abs, range(1000), cost=cost)))
    """)
    lab.raise_flag("signal")
    lab.start().ends(75)
    lab.drop_flag("signal")
    assert lab.resume().ends(0).result == str(sum(range(1000)))


@pytest.mark.parametrize("method", ["send", "recvmsg"])
def test_the_script_can_go_on_after_its_handler_has_raised(lab, method):
    lab.script(f"""{WORST_MOMENT}
    signal.signal(signal.SIGALRM, time_out)
    with hpcrun.Executor() as executor:
        first = executor.submit(abs, -1)
        try:
            signal_in("{method}", signal.SIGALRM)
            executor.submit(len, bytes(30_000)).result()
        except TimeoutError:
            note("timed out")
        print("RESULT", first.result(), executor.submit(abs, -3).result())
    """)
    assert lab.start("--workers", 1).ends(0, timeout_s=60).result == "1 3"
    assert lab.lines() == ["timed out"]


def test_a_handler_of_the_scripts_can_report(lab):
    lab.script(f"""{WORST_MOMENT}
    signal.signal(signal.SIGALRM, lambda *_: note(hpcrun.report(loss=1)))
    signal_in("send", signal.SIGALRM)
    hpcrun.report(loss=2)
    print("RESULT", hpcrun.map(abs, [-1, -2]))
    """)
    assert lab.start().ends(0, timeout_s=60).result == "[1, 2]"
    assert lab.lines() == ["None"]


def test_a_handler_runs_while_the_script_waits_for_results(lab):
    lab.script("""
        signal.signal(signal.SIGALRM, lambda *_: os.unlink("hold"))
        script = os.getpid()
        def evaluate(_):
            time.sleep(0.1)  # beyond the script's first, brief wait
            os.kill(script, signal.SIGALRM)
            hold()
        print("RESULT", hpcrun.map(evaluate, [0]))
    """)
    lab.raise_flag()
    assert lab.start().ends(0, timeout_s=60).result == "[None]"


@pytest.mark.parametrize("method", ["send", "recvmsg"])
def test_an_evaluations_handler_can_raise_or_call_hpcrun(lab, method):
    lab.script(f"""{WORST_MOMENT}
    HANDLERS = dict(raises=time_out, exits=lambda *_: sys.exit(3), saves=lambda *_: hpcrun.checkpoint(2))
    def evaluate(name):
        hpcrun.restore(0)
        signal.signal(signal.SIGALRM, HANDLERS[name])
        signal_in("{method}", signal.SIGALRM)
        try:
            hpcrun.checkpoint(1)
        except (TimeoutError, SystemExit) as error:
            name = type(error).__name__
        hpcrun.checkpoint(3)
        return name
    print("RESULT", *hpcrun.map(evaluate, HANDLERS))
    """)
    assert lab.start("--workers", 1).ends(0, timeout_s=60).result == "TimeoutError SystemExit saves"
