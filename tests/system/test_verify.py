"""`verify` reads what a result came with, too."""

import shutil

import pytest

BIG = "bytes(range(256)) * 5000"
RAISES = f"""
    def fail(x):
        error = ValueError()
        error.data = {BIG}
        raise error
    hpcrun.map(fail, [1], on_error=str)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "what"),
    [
        (f"big = {BIG}; hpcrun.map(len, [(big, 0), (big, 1)])", "the candidate of evaluation 0"),
        ("hpcrun.map(len, [list(range(50_000))])", "the candidate of evaluation 0"),
        (
            RAISES,
            "the exception of evaluation 0",
        ),
    ],
    ids=["shared", "not shared", "an exception"],
)
def test_a_damaged_value_is_named_once_and_can_be_written_off(lab, script, what):
    lab.script(script)
    lab.start().ends(0)
    lab.hpcrun("verify", "run").ends(0)
    counts = lab.counts()
    (path,) = lab.path.glob("run/values/*")
    with path.open("r+b") as file:
        file.seek(5000)
        file.write(b"wrong")
    said = lab.hpcrun("verify", "run").ends(1).out
    assert (what in said, said.count(f"{path} is damaged")) == (True, 1)
    lab.hpcrun("verify", "run", "--repair").ends(0)
    lab.hpcrun("verify", "run").ends(0)
    assert lab.counts() == counts


@pytest.mark.slow
def test_a_finished_rows_folder_is_missed_if_it_had_files(lab):
    writes = "[ {x} = 0 ] || echo {x} > {eval.dir}/out"
    lab.hpcrun("sweep", "--dir", "run", "--grid", "x=0,1,2,3", "--", "sh", "-c", writes).ends(0)
    shutil.rmtree(lab.path / "run/evaluations/0")  # it was empty
    lab.hpcrun("verify", "run").ends(0)
    shutil.rmtree(lab.path / "run/evaluations/1")
    (lab.path / "run/evaluations/2/out").unlink()  # as a purge does it
    said = lab.hpcrun("verify", "run").ends(1).out
    assert [f"the folder of evaluation {id}" in said for id in range(4)] == [
        False,
        True,
        True,
        False,
    ]
    lab.hpcrun("verify", "run", "--repair").ends(0)
    lab.hpcrun("verify", "run").ends(0)
    assert lab.counts() == {"finished": 4}
