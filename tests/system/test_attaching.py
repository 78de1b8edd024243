"""Processes that an evaluation or a script has started, and that use its checkpoints."""

import shutil
import signal
import socket
import subprocess
import sys

import hpcrun
import pytest
from hpcrun.ipc.attaching import Address

pytestmark = pytest.mark.slow

# It waits in its sixth item for as long as the test holds it.
TRAIN = """
    def train(name):
        random.seed(name)
        rows = []
        for n in hpcrun.loop(range(12), rows=rows):
            note(name, n)
            rows.append(random.random())
            hpcrun.report(epoch=n, loss=1 / (n + 1))
            if n == 5:
                hold()
            time.sleep(0.15 * flag("slow"))
        return sum(rows)
"""
SPAWNING = (
    TRAIN
    + """
    import multiprocessing
    def child(name):
        print("SUM", name, train(name), flush=True)
    if __name__ == "__main__":
        for name in "ab":
            process = multiprocessing.get_context(sys.argv[1]).Process(target=child, args=(name,))
            process.start()
            process.join()
            note("after", name)
"""
)
RANKS = (
    TRAIN
    + """
    rank = os.environ["RANK"]
    print("SUM", rank, train(rank), flush=True)
"""
)


def sums(command):
    return sorted(line for line in command.out.splitlines() if line.startswith("SUM"))


def stop_in_the_middle(lab, start, ranks=1, everyone=False):
    lab.raise_flag()
    lab.raise_flag("slow")
    command = start()
    command.until(lambda: lab.notes()["holding"] >= ranks).signal(signal.SIGTERM, everyone)
    command.until(lambda: "nothing new starts" in command.err)
    lab.drop_flag()
    command.ends(75)
    lab.drop_flag("slow")
    assert "Traceback" not in command.err
    return command


def assert_each_item_ran_once(lab, names):
    notes = lab.notes()
    assert {notes[f"{name} {n}"] for name in names for n in range(12)} == {1}


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_the_children_of_a_script_go_on_each_from_its_own_checkpoint(lab, method):
    lab.script(SPAWNING)
    stop_in_the_middle(lab, lambda: lab.start("--", method), everyone=True)
    assert "after a" not in lab.notes()  # the script must not take the pause for the end
    status = lab.status()
    assert (status["curve"][-1]["step"] >= 5, status["own_work_left_seconds"] > 0) == (True, True)
    resumed = lab.resume().ends(0)
    assert_each_item_ran_once(lab, "ab")
    assert sums(resumed) == sums(lab.shell(sys.executable, "script.py", method).ends(0))
    assert lab.status()["warnings"] == []
    assert len(hpcrun.open_run(lab.path / "run").checkpoint()["rows"]) == 12
    assert "SUM b" in lab.read("logs", "run")


def test_a_swept_program_pauses_and_its_reports_are_its_result(lab):
    lab.script(TRAIN + "    train(sys.argv[1])")
    sweep = ["--grid", "name=a", "--metric", "loss", "--", sys.executable, "script.py", "{name}"]
    stop_in_the_middle(lab, lambda: lab.sweep(*sweep))
    assert lab.counts() == {"paused": 1}
    lab.resume().ends(0)
    assert_each_item_ran_once(lab, "a")
    (row,) = lab.results()
    assert (row["result"], row["steps"], row["tries"]) == ({"epoch": 11, "loss": 1 / 12}, 12, 2)


def test_a_stop_rule_ends_a_program_that_reports(lab):
    lab.script(TRAIN + "    train('a')")
    rule = ["--metric", "loss", "--stop-rule", "loss<0.3"]
    lab.sweep("--grid", "x=1", *rule, "--", sys.executable, "script.py", "{x}").ends(0)
    (row,) = lab.results()
    assert (row["state"], row["result"]["loss"]) == ("early_stopped", 0.25)


def test_the_program_of_run_keeps_its_checkpoint_when_its_arguments_change(lab):
    lab.script(TRAIN + "    print('SUM', train('a'))")
    run = ["run", "--dir", "run", "--resume", "AUTO", "--", sys.executable, "script.py"]
    stop_in_the_middle(lab, lambda: lab.hpcrun(*run, "{eval.port}", "--threads=1"))
    lab.hpcrun(*run, "{eval.port}", "--threads=2").ends(0)
    assert_each_item_ran_once(lab, "a")
    assert "SUM" in lab.read("logs", "run")


def test_a_wrapper_that_skips_what_is_done_gives_no_process_anothers_checkpoint(lab):
    lab.script(TRAIN + "    open(sys.argv[1], 'w').write(str(train(sys.argv[1])))")
    (lab.path / "all.sh").write_text(
        "for n in a b; do [ -s $n ] || { python script.py $n; [ $n = b ] || kill -9 $PPID; }; done\n"
    )
    run = ["run", "--dir", "run", "--retries", 1, "--", "sh", "all.sh"]
    lab.hpcrun(*run).ends(0)
    assert_each_item_ran_once(lab, "ab")
    assert (lab.path / "a").read_text() != (lab.path / "b").read_text()


def test_ranks_go_on_together_and_fall_back_together(lab):
    lab.script(RANKS)
    start = lambda: lab.start("--script-ranks", 2, "--checkpoint-every", "0.1s")  # noqa: E731
    stop_in_the_middle(lab, start, ranks=2)
    shutil.copytree(lab.path / "run", lab.path / "damaged")
    resumed = lab.resume().ends(0)
    assert_each_item_ran_once(lab, "01")
    assert len({line.split()[2] for line in sums(resumed)}) == 2

    newest = max(
        (lab.path / "damaged").glob("checkpoints/*rank1*"), key=lambda path: path.stat().st_mtime_ns
    )
    newest.write_bytes(newest.read_bytes()[:-1])
    lab.hpcrun("verify", "damaged").ends(1)
    lab.witness.write_text("")
    again = lab.resume(run="damaged").ends(0)
    assert "go on from an earlier point" in again.err
    assert sums(again) == sums(resumed)
    items = [[line[2:] for line in lab.lines() if line[0] == rank] for rank in "01"]
    assert items[0] == items[1]


SHARED = """
    import numpy
    rank = int(os.environ["RANK"])
    state = {"weights": numpy.random.default_rng(0).random(1 << 19), "own": rank * flag("own")}
    first, state = hpcrun.restore((0, state))
    for step in range(first, 3):
        # This stands for a collective. A rank that is far ahead of the others passes saves over.
        here = f"at {step} of {os.getppid()}\\n"
        note(here.strip())
        while open(os.environ["WITNESS"]).read().count(here) < int(os.environ["WORLD_SIZE"]):
            time.sleep(0.01)
        state["weights"] += 1
        hpcrun.checkpoint((step + 1, state))
    print("SUM", first, state["weights"].sum(), flush=True)
"""


def test_what_all_ranks_share_is_stored_once_and_serves_another_number_of_them(lab):
    lab.script(SHARED)
    first = lab.start("--script-ranks", 3, "--remote", "mirror").ends(0)
    stored = sum(path.stat().st_size for path in lab.path.glob("run/checkpoints/*"))
    assert 2 * (4 << 20) < stored < 2.1 * (4 << 20)
    shutil.rmtree(lab.path / "run")
    second = lab.resume("--remote", "mirror", "--script-ranks", 2).ends(0)
    assert [line.split()[1:] for line in sums(second)] == [["3", sums(first)[0].split()[2]]] * 2
    assert "made by 3 ranks, and there are now 2. All had one state" in second.err


def test_another_number_of_ranks_is_refused_if_each_had_its_own_state(lab):
    lab.script(SHARED)
    lab.raise_flag("own")
    lab.start("--script-ranks", 2).ends(0)
    assert (
        "Each had a state of its own, so resume with 2"
        in lab.resume("--script-ranks", 1).ends(1).err
    )
    lab.resume("--script-ranks", 2).ends(0)
    assert "no longer goes on from 2 old" in lab.resume("--from-top").ends(0).err


def test_a_rank_that_exits_with_minus_one_has_failed_and_was_not_killed(lab):
    lab.script("sys.exit(-1)")
    assert "The run has failed" in lab.start("--script-ranks", 2).ends(1).err


def test_a_checkpoint_of_one_rank_alone_is_said_not_to_count(lab):
    lab.script("""
        if os.environ["RANK"] == "0":
            for step in range(hpcrun.restore(0), 6):
                hpcrun.checkpoint(step + 1)
    """)
    assert "those of rank 1" in lab.start("--script-ranks", 2).ends(0).err


def test_a_rank_that_dies_ends_the_others(lab):
    lab.script("""
        hpcrun.restore(0)
        note("began")
        while os.environ["RANK"] == "0" or open(os.environ["WITNESS"]).read().count("began") < 2:
            time.sleep(0.01)
        os.kill(os.getpid(), 9)
    """)
    launch = "RANK=1 python script.py & RANK=0 python script.py"
    variables = "export WORLD_SIZE=2 MASTER_PORT=1"
    lab.hpcrun("run", "--dir", "run", "--", "sh", "-c", f"{variables}; {launch}").ends(3)


@pytest.mark.parametrize(
    ("starts_it", "why"),
    [
        ("multiprocessing.Pool(1).apply(child)", "it is a worker of a pool"),
        ("hpcrun.restore(0); fork()", "has checkpoints of its own"),
        (
            "os.environ['HPCRUN_ATTACH'] = os.environ['HPCRUN_ATTACH'][:-64] + '0' * 64; fork()",
            "cannot reach",
        ),
    ],
)
def test_a_process_that_cannot_attach_is_told_and_status_keeps_it(lab, starts_it, why):
    lab.script(f"""
        import multiprocessing
        def child():
            hpcrun.checkpoint(hpcrun.restore(0))
            note("went on")
        def fork():
            process = multiprocessing.Process(target=child)
            process.start()
            process.join()
        {starts_it}
    """)
    assert why in lab.start().ends(0).err
    assert why in lab.status()["warnings"][0]
    assert lab.lines() == ["went on"]


def test_nothing_is_taken_from_a_connection_without_the_password(lab):
    lab.script("note(os.environ['HPCRUN_ATTACH']); hold()")
    lab.raise_flag()
    command = lab.start().until(lambda: "holding" in lab.lines())
    address = Address.parse(lab.lines()[0])
    assert address.host == "127.0.0.1"
    with socket.create_connection(address[:2]) as stranger:
        stranger.sendall(b'["Warn","from a stranger"]\n'.ljust(len(address.password)))
        assert stranger.recv(100) == b""
    lab.drop_flag()
    assert "stranger" not in command.ends(0).err


def test_a_signal_that_is_no_stop_still_ends_an_attached_process(lab):
    lab.script(TRAIN + "    train('a')", "child.py")
    lab.script("""
        child = subprocess.Popen([sys.executable, "child.py"])
        while "holding" not in open(os.environ["WITNESS"]).read():
            time.sleep(0.01)
        child.terminate()
        print("RESULT", child.wait())
    """)
    lab.raise_flag()
    assert lab.start().ends(0).result == "-15"


def test_an_mpi4py_loop_resumes_and_its_ranks_have_pytorchs_variables(lab):
    if subprocess.run([sys.executable, "-c", "import mpi4py"]).returncode or not shutil.which(
        "mpirun"
    ):
        pytest.skip("needs Open MPI and mpi4py: make large-libraries")
    lab.script("""
        from mpi4py.MPI import COMM_WORLD as world
        names = "RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"
        assert [os.environ[name] for name in names] == [str(world.rank)] * 2 + ["2", "127.0.0.1"]
        random.seed(world.rank)
        state = {"x": 0.0}
        for n in hpcrun.loop(range(12), state=state):
            note(world.rank, n)
            state["x"] = world.allreduce(state["x"] / 3 + random.random())
            if n == 5:
                hold()
            time.sleep(0.15 * flag("slow"))
        os.write(1, f"SUM {state['x']}\\n".encode())  # at once, or the ranks' lines could mix
    """)
    lab.env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    lab.env |= {"OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo"}
    program = ["--ranks", 2, "--", sys.executable, "script.py"]
    stop_in_the_middle(lab, lambda: lab.hpcrun("run", "--dir", "run", *program), ranks=2)
    resumed = lab.resume().ends(0)
    assert_each_item_ran_once(lab, "01")
    assert sums(resumed) == sums(lab.hpcrun("run", "--dir", "other", *program).ends(0))


@pytest.mark.parametrize(("choice", "kept"), [("none", []), ("best", [1]), ("all", [0, 1, 2])])
def test_the_last_checkpoints_of_finished_evaluations_are_kept_on_request(lab, choice, kept):
    lab.script("""
        def train(rate):
            weights = []
            for epoch in hpcrun.loop(range(3), weights=weights):
                weights.append(rate * epoch)
            return rate
        hpcrun.map(train, [5, 1, 3])
    """)
    lab.start("--keep-checkpoints", choice).ends(0)
    lab.resume().ends(0)  # which deletes all that the journal does not name
    assert len(list(lab.path.glob("run/checkpoints/*"))) == len(kept)
    for evaluation in hpcrun.open_run(lab.path / "run").evaluations():
        if evaluation.id in kept:
            rate = evaluation.result
            assert evaluation.checkpoint() == {"weights": [0, rate, 2 * rate]}
        else:
            with pytest.raises(hpcrun.HpcrunError, match="--keep-checkpoints"):
                evaluation.checkpoint()


def test_equal_programs_in_two_folders_have_each_their_own_checkpoints(lab):
    lab.script("""
        rows = []
        for n in hpcrun.loop(range(3), rows=rows):
            rows.append(os.path.basename(os.getcwd()))
        open("out", "w").write("".join(rows))
    """)
    (lab.path / "all.sh").write_text(
        "for n in a b; do mkdir -p $n; [ -s $n/out ] && continue\n"
        "(cd $n && python ../script.py); [ $n = b ] || exit 1; done\n"
    )
    lab.hpcrun("run", "--dir", "run", "--retries", 1, "--", "sh", "all.sh").ends(0)
    assert [(lab.path / name / "out").read_text() for name in "ab"] == ["aaa", "bbb"]


def test_a_checkpoint_follows_one_that_has_failed(lab):
    lab.script("""
        import threading
        print("RESULT", hpcrun.restore(0))
        try:
            hpcrun.checkpoint(threading.Lock())
        except Exception:
            hpcrun.checkpoint(1)
    """)
    lab.start("--script-ranks", 1).ends(0)
    assert lab.resume().ends(0).result == "1"


def test_an_evaluation_and_its_children_report_into_one_curve(lab):
    lab.script("hpcrun.report(loss=0.5); hpcrun.report(loss=0.25)", "child.py")
    lab.script("""
        def train(x):
            for turn in range(2):
                hpcrun.report(before=turn)
                subprocess.run([sys.executable, "child.py"], check=True)
            hpcrun.report(accuracy=0.75)
        hpcrun.map(train, [1])
    """)
    lab.start().ends(0)
    (row,) = lab.results()
    assert (row["metrics"], row["steps"]) == ({"before": 1, "loss": 0.25, "accuracy": 0.75}, 7)


def test_a_scripts_child_does_not_belong_to_the_recorded_call_during_which_it_attaches(lab):
    waiting = """
        def await_note(text):
            while text not in open(os.environ["WITNESS"]).read():
                time.sleep(0.01)
    """
    child = """
        await_note("in call")
        hpcrun.restore(0)
        note("attached")
        await_note("after call")
        hpcrun.checkpoint(1)
    """
    script = """
        def call():
            note("in call")
            await_note("attached")
            return 1
        note("began")
        child = subprocess.Popen([sys.executable, "child.py"])
        call()
        note("after call")
        print("RESULT", child.wait())
    """
    lab.script(waiting + child, "child.py")
    lab.script(waiting + script)
    assert lab.start("--record", "call").ends(0).result == "0"


def test_a_stop_rule_leaves_the_child_of_a_recorded_call_alone_and_says_so(lab):
    lab.script(TRAIN + "    train('a')", "child.py")
    lab.script("""
        def call():
            return subprocess.call([sys.executable, "child.py"])
        print("RESULT", call())
    """)
    ended = lab.start("--record", "call", "--metric", "loss", "--stop-rule", "loss<0.3").ends(0)
    assert (ended.result, "Stop rules do not end" in ended.err) == ("0", True)


def test_ranks_name_a_changed_default(lab):
    lab.script("""
        state = hpcrun.restore({"rate": 0.5 if flag("hold") else 0.1})
        hpcrun.checkpoint(state)
    """)
    lab.start("--script-ranks", 2).ends(0)
    assert "differs" not in lab.resume().ends(0).err
    lab.raise_flag()
    assert "began with, in state['rate']" in lab.resume().ends(0).err


@pytest.mark.parametrize("settings", ["{'rate': rate}", "argparse.Namespace(rate=rate)"])
def test_children_are_told_apart_by_the_settings_inside_an_argument(lab, settings):
    lab.script(f"""
        import argparse, multiprocessing
        def train(settings):
            state = hpcrun.restore(str(settings))
            hpcrun.checkpoint(state)
            print("RESULT", state, flush=True)
        for rate in [100] if flag("hold") else [1, 100]:
            process = multiprocessing.get_context("fork").Process(target=train, args=({settings},))
            process.start()
            process.join()
    """)
    lab.start().ends(0)
    lab.raise_flag()
    assert "100" in lab.resume().ends(0).result


def test_a_checkpoint_that_was_saved_with_another_variable_is_warned_of(lab):
    lab.script("hpcrun.checkpoint(hpcrun.restore(0))", "child.py")
    lab.script("""
        rate = "100" if flag("hold") else "1"
        subprocess.run([sys.executable, "child.py"], env=os.environ | {"RATE": rate})
    """)
    lab.start().ends(0)
    lab.env["ANOTHER_JOBS"] = "variable"
    assert "Warning" not in lab.resume().ends(0).err
    lab.raise_flag()
    assert "other values of $RATE." in lab.resume().ends(0).err


def test_a_script_that_ends_without_its_killed_child_is_warned_of(lab):
    lab.script("hpcrun.restore(0); os.kill(os.getpid(), 9)", "child.py")
    lab.script("subprocess.run([sys.executable, 'child.py'])")
    assert "was killed before its end" in lab.start().ends(0).err


def test_a_printed_value_that_a_report_overrules_is_warned_of(lab):
    lab.script("hpcrun.report(loss=0.2)")
    program = ["sh", "-c", "python script.py {x}; echo loss=0.77"]
    ended = lab.sweep("--grid", "x=1", "--metric", "loss", "--", *program).ends(0)
    assert "printed another value" in ended.err


def test_a_rank_that_attaches_after_rank_0_has_ended_completes_its_checkpoint(lab):
    lab.script("hpcrun.checkpoint(hpcrun.restore(5))")
    launch = "export WORLD_SIZE=2 MASTER_PORT=1; RANK=0 python script.py; RANK=1 python script.py"
    lab.hpcrun("run", "--dir", "run", "--keep-checkpoints", "all", "--", "sh", "-c", launch).ends(0)
    assert hpcrun.open_run(lab.path / "run").evaluations()[0].checkpoint() == 5
