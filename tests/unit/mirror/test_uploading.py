"""What goes up to a mirror, and how two copies of a run are related."""

import os

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hpcrun.mirror.lineage import Relation, relate
from hpcrun.mirror.manifest import Manifest
from hpcrun.mirror.remote import Remote, Unreachable
from hpcrun.mirror.upload import Snapshot, Uploader
from hpcrun.operations.verifying import verify
from hpcrun.store.journal import Stretch
from hpcrun.store.layout import RunDirectory


def test_relations():
    a, longer, b, rival = (
        Stretch(1, "a", 5),
        Stretch(1, "a", 9),
        Stretch(2, "b", 1),
        Stretch(2, "c", 1),
    )
    assert [
        relate(*pair) for pair in (([a], [a]), ([longer], [a]), ([a], [longer, b]), ([], [a]))
    ] == [
        Relation.SAME,
        Relation.AHEAD,
        Relation.BEHIND,
        Relation.BEHIND,
    ]
    assert relate([longer], [a, b]) == relate([a, b], [a, rival]) == Relation.FORKED


class Watched(Remote):
    """Checks after every change that the newest manifest has all its objects."""

    uploaded, meanwhile = 0, None

    def put(self, folder, name, data):
        super().put(folder, name, data)
        self.uploaded += len(data) * (folder == "objects")
        if self.meanwhile:
            self.meanwhile()
        self.check()

    def remove(self, folder, names):
        super().remove(folder, names)
        self.check()

    def check(self):
        assert (self.newest() or Manifest("")).objects() <= set(self.names("objects"))


def test_only_what_is_new_and_steady_goes_up_and_the_mirror_is_always_whole(tmp_path):
    (run := RunDirectory(tmp_path / "run")).create()
    uploader = Uploader(run, remote := Watched(str(tmp_path / "mirror")), "abc")
    run.evaluation("0").mkdir()

    def upload(round):
        with run.segment(1).open("ab") as journal:
            journal.write(bytes(100))
        (run.root / f"checkpoints/{round}").write_bytes(b"c")
        (run.evaluation("0") / "model").write_bytes(bytes(round))
        uploader.upload(
            Snapshot(
                0, [Stretch(1, "abc", 100 * round)], {f"checkpoints/{round}": "0"}, {"0"}, set()
            )
        )
        return remote.newest().files

    for round in range(1, 61):
        upload(round)
    assert remote.uploaded == sum(100 + 1 + round for round in range(1, 61))
    for round in range(61, 71):
        upload(round)
    assert len(remote.names("objects")) < 15
    remote.meanwhile = lambda: (run.evaluation("0") / "log").write_bytes(
        os.urandom(remote.uploaded % 97 + 1)
    )
    files = upload(71)
    assert (files["evaluations/0/model"].size, "checkpoints/71" in files) == (70, False)


def test_verify_takes_nothing_that_a_live_run_has_replaced_for_damage(tmp_path, monkeypatch):
    (run := RunDirectory(tmp_path / "run")).create()
    uploader = Uploader(run, Remote(str(tmp_path / "mirror")), "abc")
    run.evaluation("0").mkdir()

    def upload(round):
        (run.evaluation("0") / "model").write_bytes(bytes(round))
        uploader.upload(Snapshot(0, [], {}, {"0"}, set()))

    upload(1)
    rounds = [2, 3]
    has_intact = Remote.has_intact

    def slowly(remote, part):
        while rounds:
            upload(rounds.pop(0))
        return has_intact(remote, part)

    monkeypatch.setattr(Remote, "has_intact", slowly)
    assert verify(str(tmp_path / "mirror"), False, print) == 0


def test_a_connection_that_has_dropped_is_made_again():
    class Dropping(MemoryFileSystem):
        """Like SFTP's driver, it connects once, when it is made."""

        dropped = False

        def pipe_file(self, *args, **kwargs):
            if self.dropped:
                raise OSError("Socket is closed")
            self.dropped = True
            super().pipe_file(*args, **kwargs)

    fsspec.register_implementation("dropping", Dropping, clobber=True)
    remote = Remote("dropping://mirror")
    remote.put("objects", "first", b"1")
    with pytest.raises(Unreachable, match="Socket is closed"):
        remote.put("objects", "second", b"2")
    remote.put("objects", "second", b"2")
    assert remote.get("objects", "second") == b"2"
