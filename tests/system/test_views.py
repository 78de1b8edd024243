"""Seeing a run: on a terminal, in a log, and as a page."""

import fcntl
import os
import pty
import re
import shutil
import struct
import subprocess
import termios

import pyte
import pytest
from hpcrun.views.report.timeline import Timeline
from hpcrun.views.status import inspect_path

from support.lab import HPCRUN

HOSTILE = "<script>document.title='owned'</script><img src=x> [bold]$\\\\x \\x1b[2J é"


def on_terminal(lab, *args, watch=lambda output: None, **env):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    env = (
        {k: v for k, v in lab.env.items() if k not in ("COLUMNS", "NO_COLOR")}
        | {"TERM": "xterm-256color"}
        | env
    )
    process = subprocess.Popen(
        [*HPCRUN, *args], cwd=lab.path, env=env, stdin=theirs, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):
        while True:
            shown += (output := os.read(ours, 4096))
            watch(output)
    os.close(ours)
    assert process.wait() == 0, shown
    return shown


LINES = """
    for n in range(3):
        print("line", n, sys.stdout.isatty())
        hpcrun.map(lambda x: time.sleep(0.4) or x + n, range(2))
"""


def test_a_terminal_gets_a_live_display_and_the_scripts_lines(lab):
    lab.script(LINES)
    shown = on_terminal(lab, "start", "script.py", "--dir", "run", "--walltime", "1h").decode()
    assert all(f"line {n} True\r\n" in shown for n in range(3))
    assert [
        text
        for text in ("━", "running: ", "results from 0 (evaluation 0)", " left")
        if text not in shown
    ] == []
    drawn = [
        line
        for line in re.sub(r"\x1b\[[\d;]*\w", "", shown).splitlines()
        if not line.startswith("hpcrun:")
    ]
    assert max(map(len, drawn)) <= 80


def test_the_display_keeps_clear_of_a_line_that_is_left_open(lab):
    lab.script("""
        print("\\n" * 30 + "working ...", end="", flush=True)
        hpcrun.map(hold, ["hold"])
        print(" done")
    """)
    lab.raise_flag()
    screen, while_held = pyte.Screen(80, 24), []
    stream = pyte.ByteStream(screen)

    def lines():
        return [line.rstrip() for line in screen.display if line.strip()]

    def watch(output):
        stream.feed(output)
        if not while_held and any(line.startswith("running: 0") for line in lines()):
            while_held.extend(lines())
            lab.drop_flag()

    on_terminal(lab, "start", "script.py", "--dir", "run", "--timeout", "60s", watch=watch)
    assert (while_held[0], len(while_held)) == ("working ...", 3)
    assert lines()[0] == "working ... done"
    assert lines()[1].startswith("hpcrun: Attempt 1")


@pytest.mark.slow
def test_no_colour_and_an_ascii_locale(lab):
    lab.script(LINES)
    plain = {"NO_COLOR": "1", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for args in (("start", "script.py", "--dir", "run"), ("status", "run"), ("results", "run")):
        shown = on_terminal(lab, *args, **plain)
        assert shown.isascii()
        assert not re.search(rb"\x1b\[(\d+;)*3\d[;m]", shown)


def test_a_log_has_plain_lines_and_users_text_stays_text(lab):
    lab.script(f"""
        def evaluate(text):
            print(text)
            raise ValueError(text)
        hpcrun.map(evaluate, ["{HOSTILE}"])
    """)
    log = lab.start().ends(3).err
    assert all(
        re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d hpcrun: ", line) for line in log.splitlines()
    )
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for text in (
        log,
        *(lab.hpcrun(verb, "run", env=ascii_only).ends(0).out for verb in ("status", "logs")),
    ):
        assert ("[bold]" in text, "\x1b" in text) == (True, False)


def test_no_cell_or_usage_error_sends_an_escape_code_to_the_terminal(lab):
    lab.script("""
        codes = "\\x1b]0;title\\x07\\x9b2J"
        hpcrun.map(lambda text: {"=" + codes: text, "list": [codes]}, [codes, "=" + codes])
    """)
    lab.start().ends(0)
    shown = on_terminal(lab, "results", "run", "--format", "csv").decode()
    refusal = lab.hpcrun("run", "--dir", "other", "--input", "\x1b]0;title\x07").ends(2).err
    assert ("'=\\x1b]0;title" in shown, "\\x1b]0;title" in refusal) == (True, True)
    assert not re.search("[\x1b\x07\x9b]", shown + refusal)
    assert "'=\x1b]0;title" in lab.hpcrun("results", "run", "--format", "csv").ends(0).out


def test_a_closed_pipe_costs_nothing(lab):
    lab.script("hpcrun.map(abs, range(5000))")
    line = "hpcrun start script.py --dir run 2>&1 | true; hpcrun results run | head -n 1"
    piped = lab.shell("sh", "-c", line).ends(0)
    assert (piped.out.split()[0], piped.err, lab.counts()) == ("id", "", {"finished": 5000})


def test_watching_and_following_a_live_run(lab):
    lab.script("hpcrun.map(lambda n: (print('before'), hold(), print('after')), [1])")
    lab.raise_flag()
    command = lab.start().until(lambda: lab.notes()["holding"])
    watch, follow = lab.hpcrun("status", "run", "--watch"), lab.hpcrun("logs", "run", 0, "--follow")
    watch.until(lambda: "run is running" in watch.out and "hpcrun stop run" in watch.out)
    follow.until(lambda: "before" in follow.out)
    lab.drop_flag()
    command.ends(0)
    assert "run is complete" in watch.ends(0).out
    assert [line for line in follow.ends(0).out.splitlines() if not line.startswith("==")] == [
        "before",
        "after",
    ]


@pytest.mark.slow
def test_a_killed_attempt_is_charged_up_to_its_last_heartbeat(lab):
    lab.script("hpcrun.map(lambda n: n and hold(), range(2))")
    lab.raise_flag()
    command = lab.start("--workers", 1).until(lambda: lab.notes()["holding"])
    recorded = lab.status()["attempts"][0]["seconds"]
    command.until(
        lambda: lab.status()["attempts"][0]["seconds"] > recorded + 2, "time to pass with no record"
    )
    command.signal(9).ends(-9)
    lab.drop_flag()
    lab.resume().ends(0)
    assert lab.status()["attempts"][0]["seconds"] > recorded + 2
    chronicle = Timeline(inspect_path(str(lab.path / "run")))
    (cut,) = chronicle.spans["cut"]
    assert cut.end - cut.start > 1.9
    assert cut.end == chronicle.attempts[1]


def test_the_report_draws_nothing_of_a_superseded_evaluations_curve(lab):
    lab.script("""
        def train(steps):
            for step in range(steps):
                hpcrun.report(loss=steps)
        hpcrun.map(train, [2, int(sys.argv[1])])
    """)
    lab.start("--", 3).ends(0)
    lab.resume("--on-divergence", "recompute", "--", 1).ends(0)
    curves = Timeline(inspect_path(str(lab.path / "run"))).curves
    assert {id: list(curve.values()) for id, curve in curves.items()} == {0: [2, 2], 1: [1]}


def test_many_runs_make_a_table(lab):
    lab.script("hpcrun.map(lambda n: 1 / n, [int(sys.argv[1])])")
    lab.start("--", 1, run="runs/good").ends(0)
    lab.start("--", 0, run="runs/deep/bad").ends(3)
    rows = [line.split()[:2] for line in lab.hpcrun("status", "runs").ends(0).out.splitlines()]
    assert rows == [["run", "state"], ["runs/deep/bad", "errored"], ["runs/good", "complete"]]


def test_shell_completion(lab):
    asked = {
        "_HPCRUN_COMPLETE": "bash_complete",
        "COMP_WORDS": "hpcrun resume run --drain s",
        "COMP_CWORD": "4",
    }
    assert lab.shell("hpcrun", env=asked).ends(0).out.strip() == "plain,strict"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the path")
def test_the_report_in_a_browser(lab):
    lab.script(f"""
        def train(n):
            if n % 10 == 9:
                raise ValueError(f"{HOSTILE} at {{n}}")
            for step in range(6):
                hpcrun.report(**{{"{HOSTILE}": n % 7 / (step + 1)}})
            return n
        hpcrun.map(train, range(30))
    """)
    lab.start().ends(3)
    page = lab.path / lab.hpcrun("report", "run").ends(0).out.strip()
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-sync",
    ]
    quiet += [
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={lab.path}/browser",
    ]
    browser = ["chromium", "--headless", *quiet, *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = lab.shell(*browser, "--dump-dom", page.as_uri()).ends(0).out
    assert "<title>run has errored</title>" in dom
    assert "\x1b" not in dom
    assert "3 times: ValueError: &lt;script&gt;" in dom
    assert (
        re.findall(r'<(?:script|img|link|iframe)\b[^>]*?(?:src="(.{10})|>)', dom)
        == ["data:image"] * 5
    )


@pytest.mark.slow
def test_a_report_replaces_only_a_report_unless_it_is_told_to(lab):
    lab.script("hpcrun.map(abs, [1])")
    lab.start("--remote", "mirror").ends(0)
    (page := lab.path / "report.html").write_text("<p>Written by hand")
    assert "--output" in lab.hpcrun("report", "mirror").ends(2).err
    assert page.read_text() == "<p>Written by hand"
    lab.hpcrun("report", "mirror", "--output", page).ends(0)
    lab.hpcrun("report", "mirror").ends(0)
