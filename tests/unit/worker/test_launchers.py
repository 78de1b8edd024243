"""Which commands start an MPI launcher."""

import pytest
from hpcrun.worker import launchers


@pytest.mark.parametrize(
    ("argv", "is_named"),
    [
        (["/opt/mpi/bin/mpiexec.hydra", "./solver"], True),
        (["sh", "-c", "cd a && mpirun -np 2 ./solver"], True),
        (["./mpirun_all.sh"], False),
        (["python", "hydra_train.py"], False),
    ],
)
def test_launchers_are_known_by_their_whole_names(argv, is_named):
    assert launchers.is_named_in(argv) == is_named
