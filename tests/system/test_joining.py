"""`--join` with no scheduler: each process stands for a job."""

import json
import os
import signal
import stat
import time

import psutil
import pytest
from hpcrun.model import records as r
from hpcrun.store.journal import JournalReader
from hpcrun.store.layout import RunDirectory

from support.lab import until

pytestmark = pytest.mark.slow

# Each evaluation works in steps for as long as the test holds it, and notes any other writer.
STEPS = """
import fcntl

def work(x):
    with open(os.path.join(os.environ["LAB"], "output", f"lock-{os.environ['WITNESS'][-1]}-{x}"), "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note("two writers")
        steps = hpcrun.restore(0)
        note("in", os.environ.get("JOB"), "resumed" if steps else "fresh")
        while flag("hold") and x >= 4:
            time.sleep(0.2)
            steps += 1
            hpcrun.checkpoint(steps)
        note("done", x)
        return x + random.random()

print("RESULT", hpcrun.map(work, range(12)))
"""


def job(lab, name, *flags, workers=1, **env):
    return lab.start("--join", "--workers", workers, *flags, env={"JOB": name} | env)


def is_working(lab, name, how="fresh"):
    return lambda: lab.notes()[f"in {name} {how}"]


def present(lab):
    return [one for one in lab.status()["jobs"] if one["state"] in ("leading", "lending")]


def assert_each_ran_once(lab):
    notes = lab.notes()
    assert [notes[f"done {x}"] for x in range(12)] == [1] * 12 and not notes["two writers"]
    assert lab.counts() == {"finished": 12}


def test_jobs_that_start_at_once_share_a_run_and_end_with_it(lab):
    lab.script(STEPS)
    expected = lab.unbroken()
    lab.raise_flag()
    jobs = [job(lab, name, "--on-end", "echo ended >> $WITNESS", workers=2) for name in "abc"]
    for name, one in zip("abc", jobs, strict=True):
        one.until(is_working(lab, name))
    assert sorted(one["state"] for one in present(lab)) == ["leading", "lending", "lending"]
    lab.drop_flag()
    (leader,) = [one for one in jobs if "RESULT" in one.ends(0).out]
    assert leader.result == expected
    assert_each_ran_once(lab)
    status = lab.status()
    assert len(status["attempts"]) == 1 and os.listdir(lab.path / "run/journal") == ["000001.log"]
    assert sum(one["finished"] for one in status["jobs"]) == 12
    assert all(0 < one["useful_share"] <= 1 and one["workers"] == 2 for one in status["jobs"])
    assert all(one["name"] in lab.read("status", "run") for one in status["jobs"])
    lab.read("report", "run")
    assert status["jobs"][1]["name"] in (lab.path / "run/report.html").read_text()

    job(lab, "late", "--on-end", "echo ended >> $WITNESS").ends(0)
    assert lab.notes()["ended"] == 1


def test_a_job_that_is_stopped_or_killed_costs_no_result_and_stops_no_other(lab):
    lab.script(STEPS)
    expected = lab.unbroken()
    lab.raise_flag()
    lab.env["HPCRUN_TAKEOVER_SECONDS"] = "20"
    leader = job(lab, "leader", workers=0).until(lambda: (lab.path / "run/joining").exists())
    stopped = job(lab, "a").until(lambda: lab.notes()["in a fresh"] == 5)
    stopped.signal(signal.SIGTERM, everyone=True).ends(75)
    killed = job(lab, "b").until(is_working(lab, "b", "resumed"))
    for process in [*psutil.Process(killed.process.pid).children(recursive=True), killed.process]:
        process.kill()
    last = job(lab, "c", workers=9).until(is_working(lab, "c", "resumed"))
    lab.drop_flag()
    assert leader.ends(0).result == expected
    last.ends(0)
    assert_each_ran_once(lab)
    (attempt,) = lab.status()["attempts"]
    assert attempt["paused"] == 1 and lab.status()["jobs"][1]["state"] == "signal"


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 75), (signal.SIGKILL, -9)])
def test_the_job_with_the_most_time_takes_over(lab, number, code):
    lab.script(STEPS)
    expected = lab.unbroken()
    lab.raise_flag()
    first = job(lab, "first").until(is_working(lab, "first"))
    short = job(lab, "short", "--walltime", "1:00:00").until(is_working(lab, "short"))
    long = job(lab, "long", "--walltime", "2:00:00").until(is_working(lab, "long"))
    first.signal(number).ends(code)
    long.until(lambda: "attempt 2" in long.err)
    short.until(lambda: len(present(lab)) == 2 and lab.counts().get("running") == 2)
    lab.drop_flag()
    assert long.ends(0).result == expected
    assert "RESULT" not in short.ends(0).out
    attempts = lab.attempts()
    assert (
        attempts[1].epoch + attempts[1].seconds < time.time() + 0.5
    )  # without its time as a lender
    assert_each_ran_once(lab)


def test_stop_ends_all_jobs_and_the_run_resumes_without_join(lab):
    lab.script(STEPS)
    expected = lab.unbroken()
    lab.raise_flag()
    leader = job(lab, "a").until(is_working(lab, "a"))
    lender = job(lab, "b").until(is_working(lab, "b"))
    lab.hpcrun("stop", "run").ends(0)
    leader.ends(75)
    lender.ends(75)
    lab.drop_flag()
    resumed = lab.resume().ends(0)
    assert resumed.result == expected and "Dask" not in resumed.err
    assert_each_ran_once(lab)


def test_a_job_with_nothing_to_do_leaves(lab):
    lab.script("print('RESULT', hpcrun.map(lambda x: hold(), [0]))")
    lab.raise_flag()
    leader = job(lab, "a", HPCRUN_IDLE_SECONDS="3").until(lambda: lab.notes()["holding"])
    assert "nothing to do" in job(lab, "b").ends(75).err
    lab.drop_flag()
    leader.ends(0)


def test_a_script_that_keeps_crashing_is_given_up_once_and_all_jobs_leave(lab):
    lab.script("hold(); os.kill(os.getpid(), signal.SIGKILL)")
    lab.raise_flag()
    flags = "--max-attempts", 2, "--on-end", "echo $HPCRUN_REASON >> $WITNESS"
    jobs = [job(lab, name, *flags) for name in "abc"]
    until(lambda: sum("lends it" in one.err for one in jobs) == 2)
    lab.drop_flag()
    assert sorted(one.ends(1, 75).process.returncode for one in jobs) == [1, 1, 75]
    assert lab.status()["reason"] == "no_progress" and lab.notes()["no_progress"] == 1


def test_a_sweep_is_packed_onto_jobs_of_other_sizes_with_their_own_gpus(lab):
    (lab.path / "rows.csv").write_text("gpus\n1\n2\n1\n")
    program = (
        'echo "$JOB $CUDA_VISIBLE_DEVICES" >> $WITNESS; while [ -e $LAB/hold ]; do sleep 0.1; done'
    )
    line = "--join", "--params", "rows.csv", "--gpus-per-eval", "{gpus}", "--memory-per-eval", "10M"
    line += "--workers", 2, "--", "sh", "-c", program + " # {gpus} {eval.id}"
    lab.raise_flag()
    small = lab.sweep(*line, env={"JOB": "small", "CUDA_VISIBLE_DEVICES": "7"})
    small.until(lambda: lab.lines() == ["small 7"])
    large = lab.sweep(*line, env={"JOB": "large", "CUDA_VISIBLE_DEVICES": "1,2,3"})
    large.until(lambda: len(lab.lines()) == 3)
    assert sorted(lab.lines()[1:]) in (["large 1,2", "large 3"], ["large 1", "large 2,3"])
    lab.drop_flag()
    small.ends(0)
    large.ends(0)
    journal = JournalReader(RunDirectory(lab.path / "run")).scan()
    assert sorted(one.job for _, one in journal if isinstance(one, r.Started)) == [0, 1, 1]


def test_a_job_that_differs_is_refused_by_name_and_credentials_stay_private(lab):
    (lab.path / "model.py").write_text("RATE = 1\n")
    lab.script("import model\nhpcrun.map(lambda x: (note(dict(os.environ)), hold()), [0])")
    lab.script("", "other.py")
    lab.raise_flag()
    leader = job(lab, "a", "--remote", lab.path / "mirror").until(lambda: lab.notes()["holding"])

    def refusal(*flags, **how):
        return lab.start("--join", *flags, **how).ends(2).err

    assert "runs `other.py`, and the leader `script.py`" in refusal(script="other.py")
    assert "runs `script.py -x`" in refusal("--", "-x")
    assert "another --seed (8, and the leader 7)" in refusal("--seed", 8)
    assert "add --join" in lab.resume().ends(5).err
    until((lab.path / "run/script/model.py").exists)
    lab.edit("1", "2", "model.py")
    assert "its model.py is not the one" in refusal()
    lab.edit("2", "1  # as it was", "model.py")
    terms = lab.path / "run/joining/000001.terms"
    settings, python, version, *rest = json.loads(terms.read_text())
    terms.write_text(json.dumps([settings, "3.9.1", version, *rest]))
    assert f"Python {python}, and the leader 3.9.1" in refusal()
    terms.write_text(json.dumps([settings, python, "0.1", *rest]))
    assert f"hpcrun {version}, and the leader 0.1" in refusal()

    credentials = lab.path / "run/joining/000001.credentials"
    assert stat.S_IMODE(credentials.stat().st_mode) == 0o600
    key = json.loads(credentials.read_text())[1]["DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY"]
    if os.geteuid() == 0:
        os.chown(credentials, 12345, -1)
        assert "led by another user" in refusal()
    lab.drop_flag()
    leader.ends(0)
    secret = key.splitlines()[1].encode()
    assert not [
        path for path in lab.path.rglob("*") if path.is_file() and secret in path.read_bytes()
    ]


def test_an_attempt_without_join_takes_no_jobs(lab):
    lab.script("hpcrun.map(lambda x: hold(), [0])")
    lab.raise_flag()
    alone = lab.start().until(lambda: lab.notes()["holding"])
    assert "was started without --join" in job(lab, "a").ends(5).err
    lab.drop_flag()
    alone.ends(0)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("start script.py --join --script-ranks 2", "ranks cannot span jobs"),
        ("sweep --join --ranks 2 --grid a=1 -- true", "ranks cannot span jobs"),
        ("run --join -- true", "one program needs one job"),
        ("start script.py --join --backend ray", "through Dask"),
        ("start script.py --join --requeue-with true", "one job at a time"),
        ("start script.py --join --max-jobs 2", "goes with --join and --requeue"),
        ("start script.py --workers 0", "add --join"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_is_made(lab, words, cause):
    lab.script("")
    command, *rest = words.split()
    assert cause in lab.hpcrun(command, "--dir", "run", *rest).ends(2).err
    assert not (lab.path / "run").exists()
