"""Telling the options, the job script and its arguments apart in `hpcrun submit`."""

import pytest
from hpcrun.schedulers.slurm import sbatch


@pytest.mark.parametrize("given", [["-J", "job.sh"], ["--job-name", "train.py"]])
def test_a_job_that_is_named_after_a_script_does_not_run_its_name(given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.sh").write_text("#!/bin/sh\n")
    (tmp_path / "train.py").write_text("#!/usr/bin/env python\n")
    submission, script = sbatch.from_arguments([*given, "job.sh", "7"], {})
    assert (submission.options, submission.args, script) == (given, ["7"], b"#!/bin/sh\n")
