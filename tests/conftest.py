import fcntl
import os
import shutil
import signal
import subprocess
import sys
import zlib

import pytest

from support.lab import Lab

# These test what older Pythons do not have. They are left out and not skipped, since .ci/platforms runs them.
_NEEDED_PYTHONS = {"system/test_python_314.py": (3, 14), "system/test_python_315.py": (3, 15)}
collect_ignore = [name for name, needed in _NEEDED_PYTHONS.items() if sys.version_info < needed]


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()


@pytest.fixture
def small_disk(lab):
    """A file system of 1 MiB, as the lab's folder `disk`."""
    disk = lab.path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture(scope="session")
def testbed():
    config = os.environ.get("SLURM_CONF", "")
    # These tests submit and cancel jobs, so they must never find a real cluster.
    if not (shutil.which("sinfo") and os.path.isfile(config)):
        pytest.skip('needs the test bed: slurm/testbed up; eval "$(slurm/testbed env)"')
    with open(config) as file:
        if (
            "ClusterName=testbed" not in file.read()
            or subprocess.run(["sinfo"], capture_output=True).returncode
        ):
            pytest.skip("SLURM_CONF does not name a running test bed")


@pytest.fixture
def preempting(testbed):
    """One such test at a time, since each preempts every job in the partitions that allow it."""
    with open(os.environ["SLURM_CONF"]) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def pytest_configure():
    """Under nohup, hpcrun would inherit an ignored SIGHUP and rightly not stop for one. A handler is not inherited."""
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_collection_modifyitems(items):
    """Slurm's tests mostly wait, so they start first, and the quick ones use the cores between them. The slow ones
    would load the machine too much for a job's real time limit. They follow in a fixed, mixed order:
    several tests at once that each start a cluster would miss the time limits of Ray's own start."""
    waiting = [item for item in items if item.get_closest_marker("slurm")]
    quick = [
        item
        for item in items
        if not (item.get_closest_marker("slurm") or item.get_closest_marker("slow"))
    ]
    places = {
        item: number / len(group) for group in (waiting, quick) for number, item in enumerate(group)
    }
    items.sort(key=lambda item: (places.get(item, 1), zlib.crc32(item.nodeid.encode())))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skips: {report.longrepr}"
    return report


@pytest.fixture
def on_loopback(lab):
    """hpcrun sets these for a cluster that it starts. Those that a test starts need them too."""
    (lab.path / "output" / "ray_bootstrap_config.yaml").write_text("{}")
    lab.env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    lab.env |= {"AWS_EC2_METADATA_DISABLED": "true", "CUDA_VISIBLE_DEVICES": "3,5"}
