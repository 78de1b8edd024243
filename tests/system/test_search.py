"""`sweep --search tpe`."""

import signal
import statistics

import pytest

pytestmark = pytest.mark.slow

# Its loss is least at x = 0.3, n = 7 and kind b. It errors for a large x.
PROGRAM = """echo "$1" >> "$WITNESS"
while [ -e "$LAB/hold" ] && [ "$HPCRUN_EVAL_ID" = 17 ]; do sleep 0.05; done
awk -v x="$1" -v n="$2" -v kind="$3" 'BEGIN {
    if (x > 50) exit 1
    for (step = 5; step >= 0; step--) print "loss=" step + log(x / 0.3) ^ 2 + (n - 7) ^ 2 / 9 + (kind != "b")
}'
"""
SPACE = [
    "--sample",
    "x=loguniform(0.001,100)",
    "--sample",
    "n=int(1,20)",
    "--sample",
    "kind=choice(a,b,c)",
]


def sweep(lab, run, samples, *flags):
    (lab.path / "program.sh").write_text(PROGRAM)
    line = "--dir", run, "--seed", 3, "--samples", samples, "--metric", "loss", "--resume", "AUTO"
    return lab.hpcrun(
        "sweep", *line, *SPACE, *flags, "--", "sh", "program.sh", "{x}", "{n}", "{kind}"
    )


def rows(lab, run):
    return [one["candidate"] for one in lab.results(run)]


def test_it_does_better_than_chance_and_a_kill_or_more_samples_change_no_row(lab):
    flags = "--search", "tpe", "--workers", 1
    plain = sweep(lab, "plain", 36)
    whole = sweep(lab, "whole", 36, *flags)
    plain.ends(3)
    whole.ends(3)

    def late_losses(run):
        return [one["metrics"].get("loss", 99) for one in lab.results(run)[20:]]

    assert rows(lab, "whole")[:10] == rows(lab, "plain")[:10]
    assert statistics.median(late_losses("whole")) < statistics.median(late_losses("plain")) / 2

    lab.witness.write_text("")
    lab.raise_flag()
    sweep(lab, "run", 24, *flags).until(lambda: len(lab.lines()) == 18).signal(signal.SIGKILL).ends(
        -9
    )
    lab.assert_no_process()
    lab.drop_flag()
    lab.resume("--workers", 1).ends(3)
    lab.resume("--workers", 1, "--samples", 36).ends(3)
    assert rows(lab, "run") == rows(lab, "whole") and len(lab.lines()) == 37


def test_it_goes_on_from_a_plain_sweep_on_several_workers_with_early_stopping(lab):
    sweep(lab, "run", 12).ends(0, 3)
    before = lab.results()
    search = sweep(lab, "run", 30, "--search", "TPE", "--workers", 3, "--early-stop", "median")
    assert "depend on which results come first" in search.ends(0, 3).err
    after = lab.results()
    assert after[:12] == before and len({str(one["candidate"]) for one in after}) == 30
    assert lab.counts()["early_stopped"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--grid x=1,2 --metric loss", "the values of --sample"),
        ("--sample x=int(1,2) --samples 2", "Add --metric"),
    ],
)
def test_what_it_needs_is_named(lab, words, cause):
    assert cause in lab.sweep("--search", "tpe", *words.split(), "--", "echo", "{x}").ends(2).err
