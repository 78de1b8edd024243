"""Whether two commands run the same program."""

import shlex

import pytest
from hpcrun.model.settings import Settings
from hpcrun.programs.run import same_program

from support.solver import write_programs


@pytest.mark.parametrize(
    ("old", "new", "goes_on"),
    [
        ("./md -nt 8", "./md -nt 16 --restart true", True),
        ("./md --config a.py", "./md --config b.py", True),
        ("./md", "./other", False),
        ("/gone/md 8", "./md 16", True),
        ("./md", "old/md", False),
        ("./md ./md", "./md ./other", False),
        ("python train.py --port 1", "python3.12 -u train.py --port 2", True),
        ("python train.py --then test.py", "python test.py --then train.py", False),
        ("python train.py out", "python -u train.py out", True),
        ("python -m lab.train 8", "python -m lab.train 16", True),
        ("python -m lab.train", "python -m lab.test", False),
        ("python -c 'train()' 8", "python -c 'test()' 8", False),
        (
            "python -m torch.distributed.launch --use_env a.py",
            "python -m torch.distributed.launch --use_env b.py",
            False,
        ),
        (
            "torchrun --master-addr n1 --master-port 1 a.py",
            "torchrun --master-addr n2 --master-port 2 a.py",
            True,
        ),
        ("torchrun --standalone a.py", "torchrun --standalone b.py", False),
        (
            "mpirun -np 8 --hostfile /gone/1 ./md in",
            "mpirun -np 16 --hostfile /gone/2 ./md in2",
            True,
        ),
        ("mpirun -np 8 ./md", "srun --ntasks=16 ./md", True),
        ("mpirun -np 8 ./md", "mpirun -np 8 ./other", False),
        ("srun -p test ./md", "srun -p test ./other", False),
        ("srun -l absent 8", "srun -l missing 8", False),
        (
            "srun --container-image a.sif -l absent",
            "srun --container-image a.sif -l missing",
            False,
        ),
        ("env A=1 timeout 5h ./md", "env A=2 B=/a/b.py timeout 6h ./md", True),
        ("apptainer exec a.sif absent -nt 8", "apptainer exec a.sif absent -nt 16", True),
        ("apptainer exec a.sif absent", "apptainer exec a.sif missing", False),
        (
            "bash -c 'cd a && ./md -nt 8 > 1.log 2>&1'",
            "bash -c 'cd a && ./md -nt 16 > 2.log 2>&1'",
            True,
        ),
        ("bash -lc 'cd a; ./md | tee log'", "bash -lc 'cd a; ./other | tee log'", False),
        ("sh -c 'cd a\n./md 8'", "sh -c 'cd a\n./other 8'", False),
        ("sh -c 'for n in 1; do md; done'", "sh -c 'for n in 1; do other; done'", False),
        ("sh -c '$0 > log' ./md", "sh -c '$0 > log' ./other", False),
        ("bash job node1", "bash job node2", True),
        ("sh -c 'true&&(./md)'", "sh -c 'true&&(./other)'", False),
        ("sh -c 'true && md 8'", "sh -c 'true && other 8'", False),
        ("""sh -c './md "8'""", """sh -c './md "16'""", False),
    ],
)
def test_which_commands_run_the_same_program(tmp_path, old, new, goes_on):
    write_programs(tmp_path, "md", "other", "old/md")
    settings = Settings(args=shlex.split(new), cwd=str(tmp_path))
    assert (same_program.obstacle(shlex.split(old), settings, is_complete=False) is None) == goes_on


def test_the_warning_shows_the_words_that_differ_and_admits_a_guess():
    settings = Settings(args=shlex.split("torchrun --master-port 2 train.py --resume"))
    text = same_program.describe_change(
        shlex.split("torchrun --master-port 1 --standalone train.py"), settings
    )
    assert "`--master-port 1 --standalone` is now `--master-port 2`, `--resume` is new." in text
    assert "guesses that it is the same program: `train.py`" in text
