"""Reading what real Slurms of several versions have printed."""

import shlex

import pytest
from hpcrun import schedulers
from hpcrun.schedulers.base import Job
from hpcrun.schedulers.slurm import arguments, description, options, queue, recovery

from support.slurm_requests import WAYS, recorded

VERSIONS = ["22.05", "23.11", "26.05"]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("way", WAYS)
def test_the_options_are_those_that_gave_the_same_job_on_that_version(version, way):
    facts, args = recorded(version, way), shlex.split(WAYS[way][2])
    fields, environment = description.parse(facts["shown"]), facts["variables"]
    argv = [
        "hpcrun",
        "start",
        "script.py",
        "--dir",
        "run",
        "--workers",
        "1",
        "--resume",
        "AUTO",
        "--",
        *args,
    ]
    job = schedulers.find_allocation(environment).this_job()
    submission = recovery.recover(job, fields, facts["script"].encode(), environment, argv, None)
    assert (submission.options, submission.args, submission.lost) == (facts["options"], args, "")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("less", "more"),
    [
        ("nothing", "exclusive"),
        ("nothing", "gres"),
        ("memory in the script", "memory with a fraction"),
        ("memory in the script", "all memory"),
        ("an array", "memory for each cpu"),
        ("cpus and time overridden", "nothing"),
    ],
)
def test_a_job_that_asks_for_more_is_told_from_one_that_asks_for_the_same(version, less, more):
    less, more = (description.parse(recorded(version, way)["shown"]) for way in (less, more))
    assert description.compare(description.request(less), more)[0]
    assert description.compare(description.request(more), more) == ([], [])


@pytest.mark.parametrize(
    ("version", "name"), [*((one, "squeue") for one in VERSIONS), ("26.05", "scrontab")]
)
def test_heterogeneous_and_scrontab_jobs_are_listed_by_their_ids(version, name):
    facts = recorded(version, name)
    assert facts["job"] in [line.JobArrayID for line in queue.parse_squeue(facts["output"])]


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_endings_are_read_from_real_accounts(version):
    for id, (output, ending) in recorded(version, "sacct").items():
        assert queue.ending_in_accounts(output, id).name == ending


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "sbatch -J my job --comment=a b -c2 ../w/my job.sh x y",
            (["-J", "my job", "--comment=a b", "-c2"], ["x", "y"]),
        ),
        ("sbatch -c1 : --exclusive /w/my job.sh", (["-c1", ":", "--exclusive"], [])),
        ("sbatch --wrap sh /w/my job.sh", None),
    ],
)
def test_a_submit_line_has_lost_its_quotes(line, expected):
    assert options.split_submit_line(line, "/w/my job.sh") == expected


@pytest.mark.parametrize(
    ("script", "words", "expected"),
    [
        ("exec hpcrun start --dir runs/$2 -- $1 $SEED", None, ["a b", "x"]),
        ('exec hpcrun start --dir runs/x \\\n -- "$@"', None, ["a b", "7"]),
        ("awk '{print $1}' f # $2\nexec hpcrun start", None, []),
        ('export RATE=$1\nexec hpcrun start --dir runs/x -- "a b" 7', None, None),
        ('RATE=$3 hpcrun start --dir runs/$2 -- "$1" 7', None, None),
        ("RATE=$1\nexec hpcrun start", ["0.1"], ["0.1"]),
        ("NAME=$1\nexec hpcrun start", ["c", "d"], None),
        ("NAME=$1\nexec hpcrun start", ["a", "b"], ["a b"]),
    ],
)
def test_arguments_are_recovered_or_known_to_be_lost(script, words, expected):
    assert (
        arguments.recover(
            script.encode(), words, ["hpcrun", "start", "--dir", "runs/x", "--", "a b", "7"]
        )
        == expected
    )


def test_the_shell_of_salloc_or_of_sbatch_is_no_step():
    job = {"SLURM_JOB_ID": "5", "SLURM_JOB_NUM_NODES": "2"}
    launchers = [
        schedulers.find_launcher(job | {"SLURM_STEP_ID": step})
        for step in ("4294967290", "-5", "0")
    ]
    assert [launcher.nodes() for launcher in launchers] == [2, 2, 1]
    assert schedulers.find_allocation(job).this_job() == Job("5", 0)


def test_what_may_differ_in_a_new_job_is_doubted_and_exported_credentials_stay_private():
    facts = recorded("26.05", "nothing")
    fields = description.parse(facts["shown"]) | {
        "SubmitLine": "sbatch --export=ALL,MY_TOKEN=hunter2,A=1 job.sh a b c"
    }
    script = b'#!/bin/sh\nexport SEED=$((SEED+1))\nPATH=$PATH:/x\nN=${N:-1}\nNAME="$1 $2 ${3:-x}"'
    environment = facts["variables"] | {"SEED": "2", "PATH": "/x", "N": "1"}
    submission = recovery.recover(
        Job("5", 0), fields, script, environment, ["hpcrun", "start"], None
    )
    assert [
        "SEED" in submission.doubts[0],
        submission.doubts[1].endswith("a b c"),
        len(submission.doubts),
    ] == [1, 1, 2]
    assert (submission.options[0], submission.environment["MY_TOKEN"]) == (
        "--export=ALL,MY_TOKEN,A=1",
        "hunter2",
    )


def test_arguments_that_the_script_puts_side_by_side_stay_apart():
    script = b'exec hpcrun run --dir runs/x -- sh -c "./solver $1 $2"'
    argv = ["hpcrun", "run", "--dir", "runs/x", "--", "sh", "-c", "./solver 10 0.5"]
    assert arguments.recover(script, ["10", "0.5"], argv) == ["10", "0.5"]
