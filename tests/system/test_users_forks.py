"""Children that the user's code forks end as under plain Python, and stay off hpcrun's sockets."""

import sys

import pytest

ENDINGS = """
    def end(how):
        if how == "raises":
            raise KeyError("in the child")
        if how != "returns":
            sys.exit(how)

    def code_of(pid):
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    WAYS = [3, 300, None, "a message", "raises", "returns"]
"""
CODES = [3, 44, 0, 1, 1, 0]


@pytest.mark.parametrize("backend", ["local", "spawn", "plain Python"])
def test_a_child_of_an_evaluation_keeps_its_exit_code_and_what_it_wrote(lab, backend):
    lab.script(f"""{ENDINGS}
    def evaluate(how):
        if pid := os.fork():
            return code_of(pid)
        file = open(os.environ["WITNESS"], "a")
        print("written", file=file)
        end(how)
    print("RESULT", hpcrun.map(evaluate, WAYS))
    """)
    command = (
        lab.shell(sys.executable, "script.py")
        if backend == "plain Python"
        else lab.start("--backend", backend)
    )
    assert command.ends(0).result == str(CODES)
    assert lab.lines() == ["written"] * len(CODES)


@pytest.mark.parametrize("pool", ["hpcrun.Executor()", "hpcrun.Pool()"])
def test_a_child_of_the_script_leaves_a_pool_to_its_parent(lab, pool):
    lab.script(f"""{ENDINGS}
    def evaluate(n):
        hold()
        return n

    def main():
        with {pool} as pool:
            if hasattr(pool, "submit"):
                get = pool.submit(evaluate, 7).result
            else:
                get = pool.apply_async(evaluate, [7]).get
            codes = []
            for how in WAYS:
                if not (pid := os.fork()):
                    return end(how)
                codes.append(code_of(pid))
            os.unlink("hold")
            print("RESULT", codes, get())
    main()
    """)
    lab.raise_flag()
    command = lab.start().ends(0)
    assert command.result == f"{CODES} 7"
    assert "KeyError: 'in the child'" in command.err


def test_a_child_that_returns_into_the_scripts_map_submits_nothing(lab):
    lab.script(f"""{ENDINGS}
    def cost(n):
        if n == 2 and (pid := os.fork()):
            note("child", code_of(pid))
        return 1
    print("RESULT", hpcrun.map(lambda n: note(n) or n, range(4), cost=cost))
    """)
    command = lab.start().ends(0)
    assert command.result == "[0, 1, 2, 3]"
    assert sorted(lab.lines()) == ["0", "1", "2", "3", "child 1"]
    assert "End it with sys.exit()" in command.err


def test_a_child_checkpoints_for_its_evaluation_and_its_pause_is_the_evaluations(lab):
    lab.script("""
        import multiprocessing
        def train(done):
            for done.value in range(hpcrun.restore(0), 3):
                if done.value == 1:
                    hold()
                note(done.value)
                hpcrun.report(loss=done.value)
                hpcrun.checkpoint(done.value + 1)
        def evaluate(_):
            forking = multiprocessing.get_context("fork")
            child = forking.Process(target=train, args=[done := forking.Value("i")])
            child.start()
            child.join()
            return done.value
        print("RESULT", hpcrun.map(evaluate, [0]))
    """)
    lab.raise_flag()
    command = lab.start().until(lambda: lab.notes()["holding"])
    stopping = lab.hpcrun("stop", "run")
    command.until(lambda: "nothing new" in command.err)
    lab.drop_flag()
    command.ends(75)
    stopping.ends(0)
    assert lab.counts() == {"paused": 1}
    assert lab.resume().ends(0).result == "[2]"
    assert lab.lines() == ["0", "holding", "1", "2"]


def test_children_that_ask_at_the_same_time_each_get_their_answers(lab):
    lab.script("""
        import multiprocessing
        forking = multiprocessing.get_context("fork")
        def save_often(together):
            together.wait()
            for step in range(40):
                hpcrun.checkpoint((os.getpid(), step))
                hpcrun.current().stop_requested
        def evaluate(_):
            hpcrun.restore(None)
            together = forking.Barrier(5)
            children = [forking.Process(target=save_often, args=[together]) for _ in range(4)]
            for child in children:
                child.start()
            save_often(together)
            for child in children:
                child.join()
            return [child.exitcode for child in children]
        print("RESULT", hpcrun.map(evaluate, range(2)))
    """)
    assert lab.start("--workers", 1).ends(0).result == str([[0] * 4] * 2)


def test_the_answer_for_a_child_that_was_killed_goes_to_no_other_process(lab):
    lab.script("""
        import socket
        def evaluate(_):
            if not (child := os.fork()):
                def die(sock, *_):
                    sock.recv(1, socket.MSG_PEEK)  # the answer is there, and says to go on
                    os.kill(os.getpid(), signal.SIGKILL)
                socket.socket.recvmsg = die
                hpcrun.current().stop_requested
            os.waitpid(child, 0)
            hold()
            note(hpcrun.current().stop_requested)
        hpcrun.map(evaluate, [0])
    """)
    lab.raise_flag()
    command = lab.start("--grace", "1m").until(lambda: lab.notes()["holding"])
    command.process.terminate()
    command.until(lambda: "nothing new" in command.err)
    lab.drop_flag()
    command.ends(75)
    assert lab.lines() == ["holding", "True"], command.err


def test_a_child_that_outlives_its_evaluation_takes_no_order_from_the_worker(lab):
    lab.script("""
        def evaluate(n):
            hpcrun.restore(None)
            if n == 0 and not os.fork():
                while True:
                    hpcrun.checkpoint(0)
            time.sleep(0.03)  # too long for a batch, so that each evaluation has its own order
            return n
        print("RESULT", hpcrun.map(evaluate, range(20)))
    """)
    assert lab.start("--workers", 1).ends(0).result == str(list(range(20)))
