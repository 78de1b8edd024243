"""The job script that `--sbatch` writes."""

import pytest
from hpcrun.model.errors import HpcrunError
from hpcrun.schedulers.base import Submission
from hpcrun.schedulers.slurm import job_script, options
from hpcrun.schedulers.slurm.queue_manager import SlurmQueueManager


def asked(given, has_many_jobs=False):
    script = job_script.write(given, ["hpcrun"], "a", has_many_jobs).text
    return options.values(options.of_script(script))


@pytest.mark.parametrize(
    ("given", "signal"),
    [
        ("", "B:USR1@300"),
        ("--time=4:00:00", "B:USR1@300"),
        ("-t 10", "B:USR1@120"),
        ("--time 2", None),
        ("--time=1-0 --signal=B:USR2@900", "B:USR2@900"),
    ],
)
def test_the_warning_suits_the_time_limit(given, signal):
    assert asked(given).get("signal") == signal


def test_only_the_first_job_waits_for_what_the_user_has_named():
    script = job_script.write("-p gpu --dependency=afterok:3", ["hpcrun"], "a", False)
    assert script.options == ["-p", "gpu", "--dependency=afterok:3"]
    assert b"-p gpu" in script.text and b"afterok" not in script.text


def test_the_users_options_go_before_ours():
    found = asked("--no-requeue --job-name mine --array=1-4", has_many_jobs=True)
    assert "requeue" not in found and found["job-name"] == "mine"


@pytest.mark.parametrize(("given", "task"), [("--array=1-9", "0"), ("-a 1-9", "0"), ("", None)])
def test_a_further_job_is_never_a_whole_array(given, task):
    script = job_script.write(given, ["hpcrun"], "a", has_many_jobs=True).text
    assert (
        SlurmQueueManager({}).as_one_job(Submission("job", [], [], "."), script).array_task == task
    )


@pytest.mark.parametrize(
    ("lines", "is_ours"),
    [
        ("hpcrun start a.py --dir runs/a --join", True),
        ("hpcrun start a.py --dir $RUN --join", False),
        ("(cd $1 && hpcrun start a.py --dir runs/a --join)", False),
        ("hpcrun start a.py --dir runs/a --join -- $SLURM_ARRAY_TASK_ID", False),
        ("./launch.sh", False),
    ],
)
def test_a_waiting_task_is_the_runs_only_if_nothing_can_lead_it_elsewhere(lines, is_ours):
    assert SlurmQueueManager({}).is_for_same_run("7", lines.encode(), shares_array=True) == is_ours


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("job.sh", "takes sbatch's options"),
        ("--signal=USR1@60", "write --signal=B:USR1@60"),
        ("--export=ALL,HF_TOKEN=hunter2", "the value of HF_TOKEN into the run"),
        ("-a 1-4", "Add --join"),
        ("-J 'a\ntouch b'", "control character"),
        ("-J 'a", "cannot be split"),
    ],
)
def test_what_would_go_wrong_is_refused(given, cause):
    with pytest.raises(HpcrunError, match=cause):
        asked(given)


@pytest.mark.parametrize("given", ["--depend=afterok:3", "--dep afterok:3", "--beg=now+1day"])
def test_an_abbreviated_option_is_for_the_first_job_too(given):
    kept = ["--time-min=5", "--wait-all-nodes=1"]
    assert options.for_another_job([*given.split(), *kept]) == kept
