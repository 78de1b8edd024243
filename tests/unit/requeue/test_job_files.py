"""What a run keeps about its job."""

import shutil

from hpcrun.requeue.job_files import JobFiles
from hpcrun.schedulers.base import Submission
from hpcrun.store.layout import RunDirectory


def test_submitting_a_copy_of_a_run_leaves_the_originals_variables(tmp_path, monkeypatch):
    def save(run, tokens):
        submission = Submission(None, [], [], ".", environment={"MAX_TOKENS": tokens})
        JobFiles(run).save_submission(submission, None)

    monkeypatch.setenv("HOME", str(tmp_path))
    original = RunDirectory.at(str(tmp_path / "a"))
    copy = RunDirectory.at(str(tmp_path / "b"))
    original.create()
    save(original, "128")
    shutil.copytree(original.root, copy.root)
    save(copy, "512")
    assert JobFiles(original).submission().environment == {"MAX_TOKENS": "128"}
    assert JobFiles(copy).submission().environment == {"MAX_TOKENS": "512"}
