"""A scratch folder in which tests run the real command."""

import contextlib
import io
import itertools
import json
import os
import subprocess
import sys
import textwrap
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import psutil
from hpcrun.cli.main import main
from hpcrun.store import summary
from hpcrun.store.layout import RunDirectory

from support.scripts import edited

ROOT = Path(__file__).parents[2]
LOOPS = ROOT / "tests" / "support" / "loops"
LONG_JOB_EXAMPLES = ROOT / "examples" / "long_job"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
HPCRUN = [sys.executable, "-m", "hpcrun"]

# Every script gets these. `note` leaves a line for the test; `hold` blocks while the test keeps a file there.
PRELUDE = """\
import os, random, signal, subprocess, sys, time
import hpcrun

def note(*words):
    with open(os.environ["WITNESS"], "a") as file:
        file.write(" ".join(map(str, words)) + "\\n")

def flag(name):
    return os.path.exists(os.path.join(os.environ["LAB"], name))

def hold(name="hold"):
    if flag(name):
        note("holding")
    while flag(name):
        time.sleep(0.01)

"""


def until(condition, what="the condition", timeout_s=90, pause_s=0.01):
    end = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what}"
        time.sleep(pause_s)
    return value


class Command:
    def __init__(self, lab, argv, cwd, env):
        self._out, self._err = (
            lab.path / "output" / f"{next(lab.numbers)}.{kind}" for kind in ("out", "err")
        )
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    @property
    def result(self):
        (line,) = [line for line in self.out.splitlines() if line.startswith("RESULT ")]
        return line.removeprefix("RESULT ")

    def until(self, condition, what="the condition"):
        until(lambda: condition() or self.process.poll() is not None, what)
        assert condition(), f"it ended before {what}:\n{self.err}"
        return self

    def signal(self, number, everyone=False):
        """With `everyone`, as some schedulers do it: the supervisor hears last."""
        for process in (
            psutil.Process(self.process.pid).children(recursive=True)[::-1] if everyone else ()
        ):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        self.process.send_signal(number)
        return self

    def ends(self, *codes, timeout_s=180):
        self.process.wait(timeout_s)
        assert self.process.returncode in codes, (
            f"exit {self.process.returncode}\n{self.out}\n{self.err}"
        )
        assert f'File "{ROOT}/hpcrun' not in self.err, self.err
        return self


class Lab:
    def __init__(self, path):
        self.path = path
        self.numbers = itertools.count()
        self.witness = path / "witness"
        self.witness.touch()
        (path / "output").mkdir()
        self.env = {
            k: v for k, v in os.environ.items() if not k.startswith("SLURM_") or k == "SLURM_CONF"
        }
        self.env |= {"HOME": str(path / "output"), "LAB": str(path), "WITNESS": str(self.witness)}
        self.env |= {"HPCRUN_INTERFACE": "lo", "GLOO_SOCKET_IFNAME": "lo"}
        self.env["PATH"] = f"{Path(sys.executable).parent}:{self.env['PATH']}"

    def script(self, text, name="script.py"):
        (self.path / name).write_text(PRELUDE + textwrap.dedent(text))

    def edit(self, old, new, name="script.py"):
        path = self.path / name
        path.write_text(edited(path.read_text(), old, new))

    def raise_flag(self, name="hold"):
        (self.path / name).touch()

    def drop_flag(self, name="hold"):
        (self.path / name).unlink()

    def shell(self, *argv, cwd=None, env=None):
        return Command(self, [str(word) for word in argv], cwd or self.path, self.env | (env or {}))

    def hpcrun(self, *args, **how):
        return self.shell(*HPCRUN, *args, **how)

    def start(self, *flags, script="script.py", run="run", **how):
        return self.hpcrun("start", script, "--dir", run, "--seed", 7, *flags, **how)

    def sweep(self, *words, **how):
        return self.hpcrun("sweep", "--dir", "run", *words, **how)

    def start_under_rules(self, rules, script="script.py"):
        """As a release with those rules for seeds and fingerprints would begin the run."""
        code = f"from hpcrun.model import settings; settings.RULES = {rules}; from hpcrun.__main__ import main; main()"
        return self.shell(sys.executable, "-c", code, "start", script, "--dir", "run", "--seed", 7)

    def resume(self, *flags, run="run", **how):
        return self.hpcrun("resume", run, *flags, **how)

    def unbroken(self, *flags, script="script.py"):
        run = f"unbroken-{next(self.numbers)}"
        return (
            self.start(*flags, script=script, run=run, env={"WITNESS": os.devnull}).ends(0).result
        )

    def interrupt(self, command, holding=1):
        """Stop a run at once when that many evaluations have come to `hold()`."""
        command.until(lambda: self.notes()["holding"] >= holding, "an evaluation held")
        command.signal(15).ends(75)

    def read(self, command, run, *flags):
        """What a command that only reads prints. It runs in this process, which saves a start of Python.

        A URL's client keeps connections and credentials, and PYTHONPATH changes the interpreter, so
        those get a process of their own.
        """
        if "://" in str(run) or self.env.get("PYTHONPATH") != os.environ.get("PYTHONPATH"):
            return self.hpcrun(command, run, *flags).ends(0).out
        printed = io.StringIO()
        here = os.getcwd()
        os.chdir(self.path)
        try:
            with (
                mock.patch.dict(os.environ, self.env, clear=True),
                contextlib.redirect_stdout(printed),
            ):
                code = main([command, str(run), *flags], standalone_mode=False)
        finally:
            os.chdir(here)
        assert not code, f"exit {code}"
        return printed.getvalue()

    def status(self, run="run"):
        return json.loads(self.read("status", run, "--json"))

    def counts(self, run="run"):
        return {state: count for state, count in self.status(run)["counts"].items() if count}

    def results(self, run="run"):
        lines = self.read("results", run, "--format", "jsonl").splitlines()
        return [json.loads(line, parse_constant=lambda word: 1 / 0) for line in lines]

    def attempts(self, run="run"):
        """With more than `status` shows of them."""
        return summary.load(RunDirectory(self.path / run)).state.attempts

    def lines(self):
        return self.witness.read_text().splitlines()

    def notes(self):
        return Counter(self.lines())

    def processes(self):
        """Those that this lab started, whoever their parent is now."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("LAB") == str(self.path):
                    found.append(process)
        return found

    def assert_no_process(self):
        try:
            until(lambda: not self.processes(), "every process to end", timeout_s=20)
        except AssertionError as error:
            left = [process.as_dict(["ppid", "status", "cmdline"]) for process in self.processes()]
            raise AssertionError(f"{error}: {left}") from None

    def close(self):
        try:
            self.assert_no_process()
        finally:
            for process in self.processes():
                with contextlib.suppress(psutil.Error):
                    process.kill()
