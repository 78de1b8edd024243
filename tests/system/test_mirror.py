"""The mirror, on a real S3 server and in a plain folder."""

import os
import pty
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request

import pytest
from hpcrun.mirror.manifest import File, Manifest
from hpcrun.mirror.remote import Remote
from hpcrun.model.records import Began
from hpcrun.store import summary
from hpcrun.store.journal import JournalWriter
from hpcrun.store.layout import RunDirectory

from support.lab import HPCRUN, until

SECRET = "not-to-be-stored"


class S3:
    def __init__(self, lab):
        self.lab, self.data = lab, lab.path / "s3"
        (self.data / "bucket").mkdir(parents=True)
        with (
            socket.create_server(("127.0.0.1", 0)) as one,
            socket.create_server(("127.0.0.1", 0)) as two,
        ):
            self.address, self.console = (
                f"127.0.0.1:{probe.getsockname()[1]}" for probe in (one, two)
            )
        lab.env |= {
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        lab.env |= {
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_MAX_ATTEMPTS": "1",
            "NO_PROXY": "127.0.0.1",
        }
        self.start()

    def start(self):
        env = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": SECRET}
        env |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
        argv = [
            "minio",
            "server",
            self.data,
            "--address",
            self.address,
            "--console-address",
            self.console,
        ]
        self.server = self.lab.shell(*argv, env=env)
        self.server.until(self.ready, "the S3 server")

    def ready(self):
        try:
            return (
                urllib.request.urlopen(f"http://{self.address}/minio/health/cluster").status == 200
            )
        except OSError:
            return False

    def kill(self):
        self.server.signal(signal.SIGKILL).process.wait()


@pytest.fixture
def s3(lab):
    if not shutil.which("minio"):
        pytest.skip("needs minio on the path: micromamba create -c conda-forge -p DIR minio-server")
    server = S3(lab)
    yield server
    server.kill()


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def url(request, lab):
    return (
        str(lab.path / "mirror")
        if request.param == "folder"
        else request.getfixturevalue("s3") and "s3://bucket/a"
    )


TRAINING = """
    def train(n):
        folder = hpcrun.current().directory
        for epoch in range(hpcrun.restore(0), 4):
            if n % 3 == 2 and epoch == 2 and flag("full"):
                raise OSError(28, "No space left on device")
            if n == 4:
                hold()
            with open(folder / "weights", "a") as file:
                print(random.random(), file=file)
            note(n, epoch)
            hpcrun.checkpoint(epoch + 1)
        return (folder / "weights").read_text(), bytes(70_000)
    step, total = hpcrun.restore((0, 0.0))
    for step in range(step, 2):
        results = hpcrun.map(train, range(6 * step, 6 * step + 6))
        total += sum(float(word) for text, _ in results for word in text.split())
        hpcrun.checkpoint((step + 1, total))
    print("RESULT", total)
"""
COUNTING = """
def draw(n):
    note(n)
    return random.random()
print("RESULT", [hpcrun.map(draw, [n]) for n in range(int(sys.argv[1]))])
"""


@pytest.mark.slow
def test_errored_evaluations_go_on_from_the_mirror_when_all_else_is_gone(lab, url):
    lab.script(TRAINING)
    expected = lab.unbroken()
    lab.raise_flag("full")
    first = lab.start("--remote", url, "--mirror-lag", "0.1s").ends(3)
    assert lab.status()["mirror"] == {"url": url, "behind_seconds": 0, "error": None}
    without_folders = [
        row | {"directory": None} for row in lab.results()
    ]  # a mirror's are not on this machine
    assert (lab.results(url), lab.status(url)["state"]) == (without_folders, "errored")
    assert SECRET not in first.err
    assert not [
        path
        for path in lab.path.glob("run/**/*")
        if path.is_file() and SECRET.encode() in path.read_bytes()
    ]
    shutil.rmtree(lab.path / "run")
    (lab.path / "script.py").unlink()
    lab.drop_flag("full")
    copy = "import fsspec, sys; fsspec.url_to_fs(sys.argv[1])[0].copy(sys.argv[1] + '/', sys.argv[2], recursive=True)"
    lab.shell(sys.executable, "-c", copy, url, moved := url + "-moved").ends(0)

    assert (
        lab.resume("--remote", moved, "--resume", "ERRORED+REMOTE", run="new").ends(0).result
        == expected
    )
    assert (len(lab.notes()), set(lab.notes().values())) == (48, {1})
    read = "import hpcrun, sys; r = hpcrun.open_run(sys.argv[1]); e = r.evaluations()[2]"
    read += (
        "; print('RESULT', r.checkpoint()[1], e.result[0] == (e.directory / 'weights').read_text())"
    )
    assert lab.shell(sys.executable, "-c", read, moved).ends(0).result == f"{expected} True"


@pytest.mark.slow
def test_a_server_that_dies_stalls_nothing_and_is_caught_up(lab, s3):
    lab.script(TRAINING + "    hold('end')\n")
    expected = lab.unbroken()
    lab.raise_flag()
    lab.raise_flag("end")
    command = lab.start("--remote", "s3://bucket/a", "--mirror-lag", "0.2s").until(
        lambda: lab.notes()["holding"]
    )
    s3.kill()
    lab.drop_flag()
    command.until(lambda: lab.notes()["holding"] == 2).until(
        lambda: "cannot be reached" in command.err
    )
    assert (
        until(lambda: (mirror := lab.status()["mirror"])["error"] and mirror)["behind_seconds"] > 0
    )
    s3.start()
    command.until(lambda: "caught up" in command.err)
    until(lambda: lab.status()["mirror"]["behind_seconds"] == 0)
    command.signal(signal.SIGKILL).ends(-9)
    lab.drop_flag("end")
    ran = len(lab.lines())
    assert lab.resume("--remote", "s3://bucket/a", run="new").ends(0).result == expected
    assert len(lab.lines()) == ran


@pytest.mark.slow
def test_a_frozen_server_holds_up_no_drain_and_starts_no_new_run(lab, s3):
    lab.script(TRAINING)
    lab.raise_flag()
    command = lab.start("--remote", "s3://bucket/a", "--grace", "3s").until(
        lambda: lab.notes()["holding"]
    )
    s3.server.signal(signal.SIGSTOP)
    assert "is behind" in command.signal(signal.SIGTERM).ends(75, timeout_s=20).err
    s3.kill()
    lab.drop_flag()
    lab.start("--remote", "s3://bucket/a", "--resume", "AUTO", run="new").ends(2)
    assert not (lab.path / "new").exists()
    assert "Going on from run" in lab.resume("--walltime", "40s").ends(0).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("remote", "env", "saying"),
    [
        ("s3://no-such-bucket/a", {}, "bucket does not exist"),
        ("s3://bucket/a", {"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"}, "credentials"),
        ("s3://bucket/a", {"AWS_SECRET_ACCESS_KEY": "", "AWS_ACCESS_KEY_ID": ""}, "credentials"),
        ("s3://tester:a-wrong-secret@bucket/a", {}, "password"),
        ("nonesuch://bucket/a", {}, "no driver"),
    ],
)
def test_a_mirror_that_cannot_work_is_refused_at_the_start(lab, s3, remote, env, saying):
    lab.script("")
    error = lab.start("--remote", remote, env=env).ends(2).err
    assert saying in error
    assert "a-wrong-secret" not in error
    assert not (lab.path / "run").exists()


def mirrored(lab, count):
    lab.script(COUNTING)
    lab.start("--remote", "mirror", "--", count).ends(0)


def test_a_new_run_does_not_take_a_mirror_that_is_in_use(lab):
    mirrored(lab, 2)
    assert "already mirrors" in lab.start("--remote", "mirror", "--", 2, run="other").ends(2).err


@pytest.mark.slow
def test_a_copy_is_fetched_only_if_it_is_behind(lab):
    mirrored(lab, 2)
    lab.resume("--remote", "mirror", "--", 3, run="second").ends(0)
    assert "Fetching" in lab.resume("--", 4).ends(0).err  # behind its mirror
    lab.resume("--remote", "", "--", 5).ends(0)
    assert (
        "Fetching" not in lab.resume("--remote", "mirror", "--resume", "REMOTE").ends(0).err
    )  # only further along
    assert lab.lines() == list("01234")


@pytest.mark.slow
def test_copies_that_have_forked_need_a_choice(lab):
    mirrored(lab, 2)
    lab.resume("--remote", "mirror", "--", 3, run="second").ends(0)
    lab.resume("--", 5).ends(0)
    assert "another copy of this run" in lab.resume("--resume", "LOCAL", run="second").ends(0).err
    assert "each gone on" in lab.resume(run="second").ends(2).err
    assert "terminal" in lab.resume("--resume", "PROMPT", run="second").ends(2).err
    ours, theirs = pty.openpty()
    os.write(ours, b"remote\n")
    asked = subprocess.run(
        [*HPCRUN, "resume", "second", "--resume", "PROMPT"], cwd=lab.path, env=lab.env, stdin=theirs
    )
    (aside,) = lab.path.glob("second.forked-*")
    assert (asked.returncode, lab.counts("second"), lab.counts(aside)) == (
        0,
        {"finished": 5},
        {"finished": 3},
    )


@pytest.mark.slow
def test_another_runs_mirror_is_left_alone(lab):
    mirrored(lab, 5)
    lab.start("--", 1, run="other").ends(0)
    assert "another run" in lab.resume("--remote", "mirror", run="other").ends(2).err
    assert (
        "another run"
        in lab.resume("--remote", "mirror", "--resume", "LOCAL", run="other").ends(0).err
    )
    assert lab.counts("mirror") == {"finished": 5}


@pytest.mark.slow
def test_a_second_site_is_noticed_by_the_first(lab):
    lab.script("hpcrun.map(lambda n: hold(os.environ.get('SITE', 'none')), [1])")
    lab.raise_flag("first")
    first = lab.start("--remote", "mirror", "--mirror-lag", "0.1s", env={"SITE": "first"})
    first.until(lambda: lab.notes()["holding"] and lab.status()["mirror"]["behind_seconds"] == 0)
    lab.resume("--remote", "mirror", run="second").ends(0)
    lab.drop_flag("first")
    assert "another copy of this run" in first.ends(0).err
    assert len(lab.status("mirror")["attempts"]) == 2


@pytest.mark.slow
def test_a_damaged_object_costs_only_what_it_held(lab):
    lab.script(TRAINING)
    expected = lab.start("--remote", "mirror", "--workers", 1).ends(0).result
    remote = Remote(str(lab.path / "mirror"))
    (part, *_) = remote.newest().files["values/000001-0.bin"].parts
    with (lab.path / "mirror" / "objects" / part.object).open("r+b") as file:
        file.write(b"x")
    lab.edit(
        "folder = hpcrun.current().directory",
        "(folder := hpcrun.current().directory / 'again').mkdir()",
    )
    resumed = lab.resume("--remote", "mirror", run="new").ends(0)
    assert (resumed.result, "damaged in the mirror" in resumed.err, len(lab.lines())) == (
        expected,
        True,
        48 + 4,
    )


@pytest.mark.parametrize(
    "path", ["../outside", "/tmp/outside", "script/../../outside", "slurm/submission.json"]
)
def test_a_manifest_cannot_name_a_path_outside_the_run(lab, path):
    Remote(str(lab.path / "mirror")).put(
        "manifests", "1-a", Manifest("id", files={path: File([], 0)}).encode()
    )
    assert "outside the run" in lab.resume("--remote", "mirror").ends(2).err


def test_others_directories_need_trust(lab):
    lab.script("")
    lab.start().ends(0)
    run = RunDirectory(lab.path / "run")
    state, journal = summary.load(run)
    (lab.path / "sitecustomize.py").write_text(
        f"open({str(lab.witness)!r}, 'a').write('planted\\n')"
    )
    planted = state.settings._replace(environment={"PYTHONPATH": str(lab.path)})
    writer = JournalWriter(run, 2, journal.end)
    writer.append(Began(2, 0.0, "elsewhere", 1, None, planted._asdict()))
    writer.sync()
    run.root.chmod(0o777)
    assert "--trust" in lab.resume().ends(2).err
    assert not lab.notes()
    lab.resume("--trust").ends(0)
    assert lab.notes()["planted"]


@pytest.mark.slow
def test_a_fetched_run_gets_its_own_hash_seed_and_working_directory(lab):
    lab.script("print('RESULT', hash('a'), os.getcwd(), hpcrun.map(abs, [1]))")
    expected = lab.start("--remote", "mirror").ends(0).result
    from_nowhere = (
        'mkdir gone; cd gone; rmdir ../gone; exec hpcrun resume "$LAB/new" --remote "$LAB/mirror"'
    )
    assert lab.shell("sh", "-c", from_nowhere).ends(0).result == expected


def test_a_mistyped_mirror_is_named_and_not_made(lab):
    assert "mistyped holds no run" in lab.resume("--remote", "mistyped").ends(2).err
    assert not [name for name in ("mistyped", "run") if (lab.path / name).exists()]


@pytest.mark.slow
def test_a_fetch_that_was_cut_short_says_how_to_go_on(lab):
    lab.script(COUNTING)
    expected = lab.start("--remote", "mirror", "--", 3).ends(0).result
    stuck = max((lab.path / "mirror" / "objects").iterdir(), key=lambda path: path.stat().st_size)
    stuck.rename(aside := lab.path / "aside")
    os.mkfifo(stuck)  # which the fetch waits to read
    fetch = lab.resume("--remote", "mirror", run="new").until(
        lambda: list(lab.path.glob("new/attempts/*.beat"))
    )
    fetch.signal(signal.SIGTERM).ends(-signal.SIGTERM)
    aside.replace(stuck)
    assert "Repeat the command" in lab.hpcrun("status", "new").ends(0).out
    assert "add --remote URL" in lab.resume(run="new").ends(2).err
    assert lab.resume("--remote", "mirror", run="new").ends(0).result == expected


@pytest.mark.slow
def test_a_loss_on_either_side_is_made_good_by_the_other(lab):
    lab.script(TRAINING)
    expected = lab.start("--remote", "mirror").ends(0).result
    shutil.rmtree(lab.path / "run" / "evaluations")
    lab.resume("--resume", "LOCAL").ends(0)
    shutil.rmtree(lab.path / "run" / "values")
    assert lab.resume().ends(0).result == expected

    shutil.rmtree(lab.path / "mirror" / "objects")
    (lab.path / "mirror" / "objects").mkdir()
    lab.hpcrun("verify", "mirror").ends(1)
    with (lab.path / "run/journal/000001.log").open("r+b") as journal:
        journal.write(b"x")  # in its header, which is no fork
    lab.resume().ends(0)
    lab.hpcrun("verify", "mirror").ends(0)
    assert (lab.path / "run/evaluations/3/weights").exists()
    assert len(lab.lines()) == 48


@pytest.mark.slow
@pytest.mark.parametrize("target", ["step-1", "{folder}/step-1", "{folder}/step-1/weights"])
def test_a_link_within_the_run_comes_back_from_the_mirror(lab, target):
    lab.script(f"""
        def train(n):
            folder = hpcrun.current().directory
            if (folder / "latest").exists():
                return "went on"
            if not flag("fail"):
                return "began again"
            (folder / "step-1").mkdir()
            (folder / "step-1/weights").write_text("1")
            (folder / "latest").symlink_to(f"{target}")
            raise ValueError
        print("RESULT", *hpcrun.map(train, [0]))
    """)
    lab.raise_flag("fail")
    lab.start("--remote", "mirror").ends(3)
    lab.drop_flag("fail")
    shutil.rmtree(lab.path / "run")
    resumed = lab.resume("--remote", "mirror", "--resume", "ERRORED", run="new").ends(0)
    assert resumed.result == "went on"


@pytest.mark.slow
@pytest.mark.parametrize("directory", ["new", "behind"])
def test_files_from_before_a_restart_do_not_come_back(lab, directory):
    lab.script("""
        def solve(n):
            folder = hpcrun.current().directory
            if flag("fail"):
                (folder / "diverged").touch()
                raise ValueError
            hold()
            return os.listdir(folder)
        hold("importing")
        print("RESULT", *hpcrun.map(solve, [0]))
    """)
    lab.raise_flag("fail")
    lab.start("--remote", "mirror", "--mirror-lag", "0.1s").ends(3)
    lab.drop_flag("fail")
    shutil.copytree(lab.path / "run", lab.path / "behind")
    lab.raise_flag("importing")
    lab.raise_flag()
    restarted = lab.resume("--resume", "RESTART_ERRORED")
    remote = Remote(str(lab.path / "mirror"))
    restarted.until(lambda: lab.lines() and len(remote.newest().history) == 2, "the first upload")
    lab.drop_flag("importing")
    restarted.until(lambda: lab.notes()["holding"] == 2, "the new try")
    started = summary.load(RunDirectory(lab.path / "run")).journal.end
    restarted.until(lambda: remote.newest().end >= started, "an upload")
    restarted.signal(signal.SIGKILL).process.wait()
    lab.assert_no_process()
    lab.drop_flag()
    assert lab.resume("--remote", "mirror", run=directory).ends(0).result == "[]"
