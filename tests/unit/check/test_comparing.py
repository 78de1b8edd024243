"""What counts as a difference between the outcomes of a resumed run and two unbroken ones."""

import gzip
import io
import json
import pickle
import random
import zipfile

import numpy as np
import pytest
from hpcrun.check import lines, outcome

from support.cpu_limit import cpu_limit


def printed(first, second, before_stop, after_stop, has_ended=True):
    """Lines are parted by semicolons."""
    texts = (first, second or first, f"{before_stop};{after_stop}")
    outcomes = [outcome.collect(text.replace(";", "\n"), {}, has_ended, 5.0) for text in texts]
    progress = {line.shape for line in lines.parse(before_stop.replace(";", "\n"))}
    return outcome.difference(*outcomes, progress)


EPOCHS = "epoch 1 loss 0.5;epoch 2 loss 0.4;epoch 3 loss 0.3"


@pytest.mark.parametrize(
    ("first", "second", "before_stop", "after_stop"),
    [
        (f"{EPOCHS};best 0.3", None, EPOCHS, f"{EPOCHS};best 0.3"),
        (f"{EPOCHS};best 0.3", None, "epoch 1 loss 0.5", "resuming;best 0.3"),
        (
            "took 1.2s;Elapsed: 3;12:01:02 done, 4.0 it/s",
            None,
            "",
            "took 0.1s;Elapsed: 0;9:00:00 done, 90 it/s",
        ),
        ("process 17 got 5", "process 18 got 5", "", "process 19 got 5"),
        ("sum 0.30000000000000004", None, "", "sum 0.3"),
        ("done 1: case 7;done 2: case 8", None, "done 1: case 8", "done 2: case 7"),
        ("from epoch 0;best 1", None, "from epoch 0", "from epoch 5;best 1"),
        ("on alpha", "on beta", "", "on gamma"),
    ],
    ids=["repeated", "skipped", "times", "noise", "rounding", "order", "preamble", "words"],
)
def test_output_that_is_the_same(first, second, before_stop, after_stop):
    assert printed(first, second, before_stop, after_stop) is None


@pytest.mark.parametrize(
    ("first", "second", "before_stop", "after_stop", "shown"),
    [
        (f"{EPOCHS};best 0.3", None, "epoch 1 loss 0.5", "best 0.4", "resumed:  best 0.4"),
        ("best 0.3", None, "", "best nan", "resumed:  (no such line)"),
        ("process 17 got 5", "process 18 got 5", "", "process 19 got 6", "process 19 got 6"),
        ("row 1;row 2;row 3", None, "", "row 3", "unbroken: row 1"),
        (EPOCHS, None, "epoch 1 loss 0.5", "epoch 3 loss 0.31", "epoch 3 loss 0.31"),
        ("0.5;0.25", None, "0.5", "0.26", "resumed:  0.26"),
        ("12 rows in 3.0 s", None, "", "7 rows in 1.0 s", "7 rows"),
    ],
    ids=["result", "other shape", "beside noise", "table", "last step", "bare", "beside a time"],
)
def test_output_that_differs(first, second, before_stop, after_stop, shown):
    assert shown in printed(first, second, before_stop, after_stop)


@pytest.mark.parametrize("line", ["simulated time: {}21.77 s", "mean_waiting_time {}.0625"])
def test_a_time_that_no_clock_of_the_run_can_have_shown_counts(line):
    assert line.format(2) in printed(line.format(1), None, "", line.format(2))


def test_one_that_a_clock_can_have_shown_counts_only_when_asked():
    first, resumed = (outcome.collect(f"time {n}.5", {}, True, 5.0) for n in (1, 2))
    assert outcome.difference(first, first, resumed, set()) is None
    assert "time 2.5" in outcome.difference(first.with_clock_readings(), first, resumed, set())


def test_runs_that_did_not_end_are_compared_at_the_furthest_step_of_both():
    assert printed(EPOCHS, None, "epoch 1 loss 0.5", "epoch 2 loss 0.4", has_ended=False) is None
    assert "0.45" in printed(EPOCHS, None, "epoch 1 loss 0.5", "epoch 2 loss 0.45", has_ended=False)


def written(tmp_path, *runs):
    outcomes = []
    for number, files in enumerate(runs):
        paths = {name: tmp_path / f"{number}-{name}" for name in files}
        for name, data in files.items():
            paths[name].write_bytes(data)
        outcomes.append(outcome.collect("", paths, True, 5.0))
    return outcome.difference(*outcomes, set())


def archive(data, year):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr(zipfile.ZipInfo("array", (year, 1, 1, 0, 0, 0)), data)
    return buffer.getvalue()


WORD = "a word"


@pytest.mark.parametrize(
    ("name", "unbroken", "resumed", "saying"),
    [
        ("a.csv", b"n\n1\n2\n", b"n\n2\n1\n", None),
        ("a.csv", b"n\n1\n2\n", b"n\n2\n", "unbroken: 1"),
        ("a.csv", b"n\n1\n2\n", b"n\n1\n2\n2\n", "2 (more often)"),
        ("a.csv", b"n\n1\n2\n", b"n\n1\nn\n2\n", "n (more often)"),
        ("a.log", b"step 1\nstep 2\n", b"step 1\nstep 1\nstep 2\n", None),
        ("a.bin", b"\0\1", b"\0\2", "other contents in a.bin"),
        ("a.pkl", pickle.dumps([WORD, WORD]), pickle.dumps([WORD, "".join(WORD)]), None),
        ("a.pkl", pickle.dumps([0.5]), pickle.dumps([0.25]), "other contents"),
        ("a.npz", archive(b"\0", 2000), archive(b"\0", 2001), None),
        ("a.npz", archive(b"\0", 2000), archive(b"\1", 2000), "other contents"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files(tmp_path, name, unbroken, resumed, saying):
    found = written(tmp_path, {name: unbroken}, {name: unbroken}, {name: resumed})
    assert saying in found if saying else found is None


@pytest.mark.parametrize(("resumed", "is_same"), [(b"2\n1\n", True), (b"1\n", False)])
def test_a_gzip_file_is_compared_by_what_it_holds(tmp_path, resumed, is_same):
    texts = enumerate([b"1\n2\n", b"1\n2\n", resumed])
    runs = [{"a.csv.gz": gzip.compress(text, mtime=time)} for time, text in texts]
    assert (written(tmp_path, *runs) is None) == is_same


def test_a_gzip_file_that_is_cut_short_differs(tmp_path):
    whole = {"a.gz": gzip.compress(b"1\n2\n")}
    assert "other contents" in written(tmp_path, whole, whole, {"a.gz": whole["a.gz"][:-4]})


def test_a_missing_file_counts_and_one_that_always_differs_does_not(tmp_path):
    assert "did not write a" in written(tmp_path, {"a": b"1"}, {"a": b"1"}, {})
    assert written(tmp_path, {"a": b"\0\1"}, {"a": b"\0\2"}, {"a": b"\0\3"}) is None


def test_a_dated_file_is_compared_with_its_like(tmp_path):
    unbroken = {"out-01": b"5"}, {"out-02": b"5"}
    assert written(tmp_path, *unbroken, {"out-03": b"5"}) is None
    assert "no file like out-01" in written(tmp_path, *unbroken, {"out-03": b"6"})


def test_a_line_with_a_hash_sign_is_not_taken_for_one_with_a_number(tmp_path):
    unbroken = {"a.dat": b"1\n#\n2\n"}
    assert written(tmp_path, unbroken, unbroken, unbroken) is None
    assert "unbroken: #" in written(tmp_path, unbroken, unbroken, {"a.dat": b"1\n2\n"})


def one_line(rows=300, last=0.5, **more):
    losses = [row / 7 for row in range(rows)]
    return {"a.json": json.dumps({"losses": losses, "last": last} | more).encode()}


@pytest.mark.parametrize(("last", "shown"), [(0.25, '"last": 0.25'), ("no", "no such line")])
def test_the_end_of_a_long_line_counts(tmp_path, last, shown):
    found = written(tmp_path, one_line(), one_line(), one_line(last=last))
    assert shown in found


@pytest.mark.parametrize("last", [0.5, 0.25])
def test_times_and_dates_in_a_long_line_are_noise(tmp_path, last):
    def timed(run, last=0.5):
        rng = random.Random(run)
        walls = [rng.choice([0.01, 0.02, 0.1]) for _ in range(300)]  # many are equal by chance
        rows = [{"at": f"2027-01-01 10:00:0{run}", "cost": wall} for wall in walls]
        return one_line(3, last, walls=walls, table=rows)

    found = written(tmp_path, timed(1), timed(2), timed(3, last))
    assert (found is None) == (last == 0.5)


def test_a_number_among_noise_in_a_long_line_counts_only_when_asked():
    first, second, resumed = (
        outcome.collect(f"{noise} {'1 ' * 2000}{last}", {}, True, 5.0)
        for noise, last in [(1, 7), (2, 7), (3, 8)]
    )
    assert outcome.difference(first, second, resumed, set()) is None
    assert outcome.difference(first.with_clock_readings(), second, resumed, set())


def test_a_time_of_another_length_does_not_shift_a_long_line():
    rest = "1.5 " * 2000
    assert printed(f"took 1.25s {rest}", None, "", f"took 1.2s {rest}") is None


def test_the_beginning_of_a_long_line_counts_though_its_end_has_random_words(tmp_path):
    unbroken = one_line(2000, name="ab"), one_line(2000, name="cd")
    assert written(tmp_path, *unbroken, one_line(2000, name="ef")) is None
    assert written(tmp_path, *unbroken, one_line(2000, name="ef", losses=[0.5] * 2000))


def test_a_huge_line_is_compared_in_bounded_time():
    with cpu_limit(10):
        huge = outcome.collect("0.123456789, " * 2_000_000, {}, True, 5.0)
        assert outcome.difference(huge, huge, huge, set()) is None


def pickles(rows):
    return b"".join(pickle.dumps((row, WORD)) for row in rows)


def arrays(rows, save=np.save):
    buffer = io.BytesIO()
    for row in rows:
        save(buffer, np.array([row]))
    return buffer.getvalue()


def archives(rows):
    return arrays(rows, np.savez)


def members(rows):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        for row in rows:
            file.writestr("row", str(row))
    return buffer.getvalue()


def header_and_bytes(rows):
    return pickle.dumps(WORD) + bytes(rows)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("write", [pickles, arrays, archives, members, header_and_bytes])
@pytest.mark.parametrize("rows", [[1, 2, 3], [1, 1, 2, 3], [1, 3], [1, 4, 3]], ids=str)
def test_each_row_that_was_appended_to_a_binary_file_counts(tmp_path, write, rows):
    unbroken = {"a": write([1, 2, 3])}
    found = written(tmp_path, unbroken, unbroken, {"a": write(rows)})
    assert (found is None) == (rows == [1, 2, 3])


def test_appended_pickles_may_differ_in_order_and_in_noise(tmp_path):
    runs = [{"a": pickles(rows)} for rows in ([1, 2, 70], [1, 2, 80], [90, 2, 1])]
    assert written(tmp_path, *runs) is None


def test_the_tensors_of_an_old_pytorch_file_are_in_the_order_of_their_addresses(tmp_path):
    def saved(addresses, tensors):
        return {"a": pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(addresses, 2) + tensors}

    unbroken = saved(["10", "20"], b"\1\2")
    assert written(tmp_path, unbroken, unbroken, saved(["30", "40"], b"\2\1")) is None
    assert written(tmp_path, unbroken, unbroken, saved(["10", "20"], b"\1\3"))
