"""Generated scripts under random faults, each compared with its unbroken run. `make kills` plays many more seeds."""

import contextlib
import os
import random
import textwrap
import time
from signal import SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGUSR1

import psutil
import pytest

from support.lab import ROOT
from support.recorded import recorded

ATTEMPTS = 10  # with a fault, for each script
TIMEOUT_S = 4

FUNCTIONS = """
    import concurrent.futures as futures

    def plain(x):
        note(hpcrun.current().id)
        time.sleep(0.01)
        return x / 2 + random.random()

    def saving(x):
        note(hpcrun.current().id)
        first, x = hpcrun.restore((0, x))
        for epoch in range(first, 3):
            time.sleep(0.005)
            hpcrun.checkpoint((epoch + 1, x := x / 2 + random.random()))
        return x

    def solving(x):
        solver = f"echo {hpcrun.current().id} >> $WITNESS; sleep 0.05; echo {x / 2 + random.random()}"
        solved = subprocess.run(["sh", "-c", solver], capture_output=True)
        return float(solved.stdout) if solved.returncode == 0 else 1e6

    def large(x):
        print("a line for the log")
        return Large(plain(x))

    def failing(x):
        y = plain(x)
        return y if random.random() < 0.7 else 1 / 0

    class Large(float):
        def __reduce__(self):
            return Large, (float(self),), {"padding": bytes(70_000)}

    class Search(list):
        asked = 0
        def ask(self):
            self.asked += 1
            return random.random() + sum(self[-2:]) / 9 if self.asked <= 10 else None
        def tell(self, x, y):
            self.append(y)
        def tell_error(self, x, error):
            self.append(-1)

    xs = [random.random() for _ in range(5)]
"""
STEPS = [
    """
    xs = hpcrun.map({function}, random.sample(xs, 5), on_error=lambda error: -1)
    """,
    """
    step, xs = hpcrun.restore((0, xs))
    for step in range(step, 4):
        xs = hpcrun.map({function}, random.sample(xs, 5), on_error=lambda error: -1)
        hpcrun.checkpoint((step + 1, xs))
    """,
    """
    xs[0] += sum(hpcrun.drive(Search, {function}, ordered=True, in_flight=3))
    """,
    """
    with hpcrun.Executor() as executor:
        places = {{executor.submit({function}, x): place for place, x in enumerate(xs)}}
        for future in futures.as_completed(places):
            try:
                xs[places[future]] = future.result()
            except Exception:
                xs[places[future]] = -1
    """,
    """
    for place in range(3):
        try:
            (xs[place],) = hpcrun.map({function}, [Large(xs[place])])
        except Exception:
            xs[place] = -1
    """,
]
HANGING = "xs[1] += hpcrun.map(time.sleep, [600], on_error=lambda error: 7)[0]"


def generate(rng):
    functions = ["plain", "saving", "solving", "large", "failing"]
    steps = [
        textwrap.dedent(rng.choice(STEPS)).format(function=rng.choice(functions)) for _ in range(7)
    ]
    steps.insert(rng.randrange(7), HANGING * (rng.random() < 0.1))
    return "\n".join([textwrap.dedent(FUNCTIONS), *steps, "print('RESULT', xs)"])


def tree(command):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [
            supervisor := psutil.Process(command.process.pid),
            *supervisor.children(recursive=True),
        ]
    return []


def send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def ours(command):
    """Without the solvers. A signal to one of those alone cannot be told from its own failure."""
    found = []
    for process in tree(command):
        with contextlib.suppress(psutil.NoSuchProcess):
            # Below the supervisor come the keeper, the script, a nursery and a worker.
            found += [process] * (len(process.parents()) <= len(psutil.Process().parents()) + 5)
    return found


def signal_the_supervisor(command, rng):
    send(tree(command)[:1], rng.choice([SIGTERM, SIGUSR1, SIGINT, SIGHUP, SIGKILL]))


def signal_everyone(command, rng):
    everyone = tree(command)
    send(rng.sample(everyone, len(everyone)), rng.choice([SIGTERM, SIGUSR1, SIGKILL]))


def signal_one_then_stop(command, rng):
    processes = ours(command)
    send(rng.sample(processes, min(1, len(processes))), rng.choice([SIGTERM, SIGUSR1, SIGHUP]))
    time.sleep(rng.uniform(0, 0.9))  # on either side of the time for which an outcome is held
    signal_the_supervisor(command, rng)


def freeze_then_stop(command, rng):
    send(frozen := tree(command)[: rng.choice([1, None])], SIGSTOP)
    time.sleep(TIMEOUT_S + 0.5)
    send(frozen, SIGCONT)
    time.sleep(rng.uniform(0, 0.5))
    signal_the_supervisor(command, rng)


def storage_errors(run, rng):
    run.with_suffix(".count").write_text("")
    calls, error = rng.choice(
        [("write fsync rename link", "ENOSPC"), ("write fsync", "EIO"), ("open", "ESTALE")]
    )
    return {
        "PYTHONPATH": str(ROOT / "tests" / "support" / "faults"),
        "FAULT_DIR": str(run),
        "FAULT_AT": str(rng.randint(1, 80)),
        "FAULT_LASTS": rng.choice(["once", "from then on"]) if calls != "open" else "once",
        "FAULT_CALLS": calls,
        "FAULT_ERROR": error,
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("FAULTY_ATTEMPTS", 30)) // ATTEMPTS))
def test_a_generated_script_under_random_faults(lab, seed):
    rng = random.Random(seed)
    lab.script(generate(rng))
    flags = "--resume", "AUTO", "--timeout", f"{TIMEOUT_S}s", "--grace", "3s"
    expected, run, safe = lab.unbroken(*flags, "--workers", 8), lab.path / "run", {}
    faults = [signal_the_supervisor, signal_everyone, signal_one_then_stop, storage_errors] * 4 + [
        freeze_then_stop
    ]
    for number, fault in enumerate([*rng.choices(faults, k=ATTEMPTS), None]):
        lab.witness.write_text("")
        env = storage_errors(run, rng) if fault is storage_errors else {}
        command = lab.start(
            *flags, "--workers", rng.randint(1, 4) if fault else 8, run=run, env=env
        )
        if fault:
            started = 40 if env else rng.randint(0, 12)
            command.until(lambda: len(lab.lines()) >= started or command.process.poll() is not None)
            time.sleep(
                rng.uniform(0, 0.03 if started else 0.4)
            )  # the moment is what is being varied
            (signal_the_supervisor if env else fault)(command, rng)
        command.ends(*[0, 1, 75, -SIGKILL, -SIGTERM, -SIGUSR1, -SIGINT, -SIGHUP] if fault else [0])
        lab.assert_no_process()
        assert not {str(id) for id in safe} & set(lab.lines()), "finished work ran again"
        assert safe.items() <= (safe := recorded(run)).items(), "a result was lost"
        if command.process.returncode == 0:
            assert command.result == expected
            run, safe = (
                lab.path / f"run{number}",
                {},
            )  # so that the faults that are left meet work, too
