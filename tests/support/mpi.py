"""The example campaign, on loopback."""

import shutil

import pytest

from support.lab import ROOT

ON_LOOPBACK = {
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "SLURM_MPI_TYPE": "pmix",
}
needs_mpi = pytest.mark.skipif(
    not shutil.which("mpicc"), reason="needs Open MPI: openmpi-bin and libopenmpi-dev"
)


def prepare_campaign(lab):
    shutil.copytree(ROOT / "examples" / "campaign", lab.path, dirs_exist_ok=True)
    lab.shell("mpicc", "-o", "heat", "heat.c").ends(0)
    lab.env |= ON_LOOPBACK


def heat_after(rate, steps):
    heat = [1.0] + [0.0] * 61
    for _ in range(steps):
        heat[1:61] = [
            heat[n] + rate * (heat[n - 1] - 2 * heat[n] + heat[n + 1]) for n in range(1, 61)
        ]
    return pytest.approx(heat[5], rel=1e-12)


def starts(lab, run="run"):
    return sum(log.read_text().count("first_step=") for log in (lab.path / run).glob("logs/*"))
