"""The files that evaluations and the script write are part of the answer."""

import shutil

import pytest

from support.scripts import edited

pytestmark = pytest.mark.slow

# Evaluation 5 holds before it writes, so on one worker 0 to 4 have finished by then.
WRITING = """
    import pathlib, shutil
    def simulate(n):
        if n == 5:
            hold()
        note("ran", n)
        WRITE
        return random.random()
    PREPARE
    values = hpcrun.map(simulate, TODO)
    print("RESULT", READ)
"""
APPEND_ROW = "open('table.csv', 'a').write(f'{n}\\n')"
ALL_ROWS = "sorted(open('table.csv').read().split())"
OWN_FILE = "pathlib.Path(f'out/{n}.txt').write_text(str(random.random()))"
ALL_FILES = "[path.read_text() for path in sorted(pathlib.Path('out').iterdir())]"
MAKE_FOLDER = "os.makedirs('out', exist_ok=True)"
NOT_YET_THERE = "[n for n in range(9) if not os.path.exists(f'out/{n}.txt')]"


def interrupted(lab, prepare, write, read, todo="range(9)"):
    """Stops a run of that script at evaluation 5, and returns the result of an unbroken one."""
    lab.script(edited(WRITING, "PREPARE", prepare, "WRITE", write, "READ", read, "TODO", todo))
    expected = lab.unbroken("--workers", 1)
    shutil.rmtree(lab.path / "out", ignore_errors=True)
    (lab.path / "table.csv").unlink(missing_ok=True)
    lab.raise_flag()
    command = lab.start("--workers", 1, "--grace", "1s")
    command.until(lambda: lab.notes()["holding"] and lab.counts()["running"] == 1)
    lab.interrupt(command)
    lab.drop_flag()
    return expected


def resumed(lab):
    return lab.resume("--workers", 1).ends(0)


@pytest.mark.parametrize(
    ("prepare", "write", "read"),
    [
        ("open('table.csv', 'w').write('header\\n')", APPEND_ROW, ALL_ROWS),
        ("pathlib.Path('table.csv').unlink(missing_ok=True)", APPEND_ROW, ALL_ROWS),
        ("open('new', 'w').close(); os.replace('new', 'table.csv')", APPEND_ROW, ALL_ROWS),
        ("shutil.rmtree('out', ignore_errors=True); os.mkdir('out')", OWN_FILE, ALL_FILES),
        ("shutil.rmtree('out', ignore_errors=True)", f"{MAKE_FOLDER}; {OWN_FILE}", ALL_FILES),
    ],
    ids=["header", "unlink", "replace", "new folder", "no folder"],
)
def test_what_the_script_clears_comes_back_with_the_results(lab, prepare, write, read):
    expected = interrupted(lab, prepare, write, read)
    command = resumed(lab)
    assert (command.result, "Warning" in command.err) == (expected, False)
    assert set(lab.notes().values()) == {1}
    assert resumed(lab).result == expected  # now every result is replayed
    assert list((lab.path / "run" / "outputs").iterdir()) == []


def test_outputs_outlive_an_attempt_that_ends_between_clearing_and_replay(lab):
    prepare = "open('table.csv', 'w').write('header\\n'); flag('fail') and sys.exit(1)"
    expected = interrupted(lab, prepare, APPEND_ROW, ALL_ROWS)
    lab.raise_flag("fail")
    for _ in range(2):
        lab.resume().ends(1)
    lab.drop_flag("fail")
    assert resumed(lab).result == expected


def test_rows_that_are_filled_in_place_come_back(lab):
    prepare = "open('table.csv', 'wb').write(bytes(9000)); flag('fail') and sys.exit(1)"
    write = "table = open('table.csv', 'r+b'); table.seek(n); table.write(b'x'); table.close()"
    expected = interrupted(lab, prepare, write, "open('table.csv').read().count('x')")
    lab.raise_flag("fail")
    lab.resume().ends(1)
    lab.drop_flag("fail")
    assert resumed(lab).result == expected == "9"


def test_files_whose_folder_the_evaluation_has_renamed_come_back(lab):
    prepare = "shutil.rmtree('out', ignore_errors=True); os.mkdir('out')"
    write = "os.mkdir('new'); open('new/x', 'w').close(); os.rename('new', f'out/{n}')"
    expected = interrupted(lab, prepare, write, "len(list(pathlib.Path('out').glob('*/x')))")
    assert resumed(lab).result == expected == "9"


def test_the_rows_of_evaluations_that_the_script_skips_come_back(lab):
    prepare = f"{MAKE_FOLDER}; open('table.csv', 'w').close()"
    expected = interrupted(lab, prepare, f"{OWN_FILE}; {APPEND_ROW}", ALL_ROWS, NOT_YET_THERE)
    assert resumed(lab).result == expected


def test_the_row_of_an_evaluation_that_was_cut_does_not_stand_twice(lab):
    write = f"{APPEND_ROW}; n == 3 and hold()"
    expected = interrupted(lab, "open('table.csv', 'w').close()", write, ALL_ROWS)
    assert resumed(lab).result == expected


IN_GENERATIONS = """
    def simulate(n):
        if n == 13:
            hold()
        with open("table.csv", "a") as table:
            table.write(f"{n}\\n")
    open("table.csv", "w").write("header\\n")
    for generation in range(hpcrun.restore(0), 8):
        hpcrun.map(simulate, [2 * generation, 2 * generation + 1])
        with open("table.csv", "a") as table:
            table.write(f"rows:{len(open('table.csv').readlines())}\\n")
        hpcrun.checkpoint(generation + 1)
    print("RESULT", open("table.csv").read().split())
"""


def test_a_table_that_the_script_also_writes_is_right_at_each_step_of_a_replay(lab):
    lab.script(IN_GENERATIONS)
    expected = lab.unbroken("--workers", 1)
    lab.raise_flag()
    lab.interrupt(lab.start("--workers", 1, "--grace", "1s"))
    lab.drop_flag()
    command = resumed(lab)
    assert command.result == expected
    assert "Warning" not in command.err


def test_files_that_are_gone_for_another_reason_are_named(lab):
    interrupted(lab, MAKE_FOLDER, OWN_FILE, ALL_FILES)
    (lab.path / "out" / "1.txt").unlink()
    (lab.path / "out" / "3.txt").write_text("")
    assert "2 files (out/1.txt, out/3.txt) are gone or shorter" in resumed(lab).err
    assert len(lab.status()["warnings"]) == 1


def test_a_table_that_cannot_come_back_is_kept_through_later_resumes(lab):
    lab.script(f"""
        def simulate(n):
            {APPEND_ROW}
        open("table.csv", "w").close()
        open("table.csv", "w").close()
        hpcrun.map(simulate, [3, 1, 2])
        rows = sorted(open("table.csv"))
        open("table.csv", "w").writelines(rows)
    """)
    lab.start("--workers", 1).ends(0)
    for _ in range(2):
        resumed(lab)
        kept = [*lab.path.glob("run/outputs/*"), *lab.path.glob("run/set-aside/*/*")]
        assert "1\n2\n3\n" in [path.read_text() for path in kept]


def test_what_the_script_clears_comes_back_after_its_folder_has_moved(lab):
    lab.script(f"""
        def simulate(n):
            {APPEND_ROW}
        open("table.csv", "w").close()
        hpcrun.map(simulate, range(3))
        if flag("stop"):
            sys.exit(1)
        hpcrun.map(simulate, range(3, 6))
        print("RESULT", "".join({ALL_ROWS}))
    """)
    folder = lab.path / "first"
    folder.mkdir()
    run = lab.path / "run"
    lab.raise_flag("stop")
    lab.start(script=lab.path / "script.py", run=run, cwd=folder).ends(1)
    lab.drop_flag("stop")
    for name in ("second", "third"):
        folder = folder.rename(lab.path / name)
        command = lab.resume(run=run, cwd=folder).ends(0)
        assert (command.result, "Warning" in command.err) == ("012345", False)


def test_rows_filled_in_place_that_cannot_come_back_are_named(lab):
    write = "table = open('table.csv', 'r+b'); table.seek(n); table.write(b'x'); table.close()"
    prepare = "open('table.csv', 'wb').write(bytes(9))"
    interrupted(lab, prepare, f"{write}; n == 3 and hold()", "1")
    assert "The script has cleared table.csv" in resumed(lab).err
    [copy] = lab.path.glob("run/outputs/*")
    assert copy.read_bytes().startswith(b"xxxx")


def test_a_new_dated_folder_is_named(lab):
    prepare = "OUT = pathlib.Path(f'out_{time.time_ns()}'); OUT.mkdir()"
    interrupted(lab, prepare, "(OUT / str(n)).write_text('done')", "1")
    first = max(lab.path.glob("out_*")).name
    assert f"but finished evaluations wrote to {first} and" in resumed(lab).err


def test_a_file_that_the_script_empties_and_holds_open_for_its_evaluations_is_named(lab):
    interrupted(lab, "table = open('table.csv', 'w')", "print(n, file=table)", "1")
    assert lab.status()["warnings"] == []
    assert 'simulate uses table.csv, which the script has opened with "w"' in resumed(lab).err


def test_an_open_file_that_only_shares_its_name_with_an_attribute_is_not_named(lab):
    lab.script("""
        import math
        log = open("progress.txt", "w")
        def simulate(n):
            return math.log(n)
        print(hpcrun.map(simulate, [1, 2]), file=log)
    """)
    lab.start().ends(0)
    assert "Warning" not in lab.resume().ends(0).err


def test_the_next_folder_of_a_series_is_no_new_place(lab):
    lab.script("""
        def simulate(folder):
            open(f"{folder}/result", "w").write("done")
        for generation in range(3):
            os.makedirs(f"generation_{generation}", exist_ok=True)
            hpcrun.map(simulate, [f"generation_{generation}"])
            if flag("stop"):
                sys.exit(1)
    """)
    lab.raise_flag("stop")
    lab.start().ends(1)
    lab.drop_flag("stop")
    assert "Warning" not in resumed(lab).err


BY_A_PROGRAM = "subprocess.run(f'echo {random.random()} > out/{n}.txt', shell=True)"


@pytest.mark.parametrize("write", [OWN_FILE, BY_A_PROGRAM], ids=["seen", "unseen"])
def test_a_script_that_skips_what_exists_goes_on_with_the_same_seeds(lab, write):
    expected = interrupted(lab, MAKE_FOLDER, write, ALL_FILES, NOT_YET_THERE)
    command = resumed(lab)
    assert (command.result, "Warning" in command.err) == (expected, False)
    assert lab.counts() == {"finished": 9}


def test_such_a_script_may_wait_in_any_order_and_have_a_deleted_output_made_again(lab):
    lab.script(f"""
        import concurrent.futures, pathlib
        def simulate(n):
            if n == 5:
                hold()
            {OWN_FILE}
        {MAKE_FOLDER}
        with hpcrun.Executor() as pool:
            futures = [pool.submit(simulate, n) for n in {NOT_YET_THERE}]
            for future in concurrent.futures.as_completed(futures):
                future.result()
        print("RESULT", {ALL_FILES})
    """)
    expected = lab.unbroken()
    shutil.rmtree(lab.path / "out")
    lab.raise_flag()
    lab.interrupt(lab.start("--workers", 1, "--grace", "1s"))
    lab.drop_flag()
    (lab.path / "out" / "2.txt").unlink()
    assert resumed(lab).result == expected


def test_an_unfinished_evaluation_that_is_skipped_gets_a_warning(lab):
    interrupted(lab, MAKE_FOLDER, f"{OWN_FILE}; n == 3 and hold()", ALL_FILES, NOT_YET_THERE)
    assert "1 evaluation (3) that started and did not finish" in resumed(lab).err


OWN_LOG = """
    first = hpcrun.restore(0)
    OPEN
    for generation in range(first, 12):
        hpcrun.map(abs, [generation])
        WRITE
        open("best.txt", "w").write(str(generation))
        hpcrun.checkpoint(generation + 1)
        if generation == 7 and flag("stop"):
            sys.exit(1)
"""
WRITE_LINE = "print(generation, file=log, flush=True)"
APPEND_LINE = "print(generation, file=open('log.csv', 'a'), flush=True)"


@pytest.mark.parametrize(
    ("opening", "write", "saying"),
    [
        ("log = open('log.csv', 'w')", WRITE_LINE, "has emptied log.csv"),
        ("open('log.csv', 'w').close()", APPEND_LINE, "has emptied log.csv"),
        ("log = open('log.csv', 'a')", WRITE_LINE, "has appended to log.csv while it replayed"),
        ("log = open('log.csv', 'a')", f"hpcrun.replaying() or {WRITE_LINE}", None),
    ],
    ids=["kept open", "header", "repeats", "sound"],
)
def test_a_log_that_the_script_spoils_is_named(lab, opening, write, saying):
    lab.script(edited(OWN_LOG, "OPEN", opening, "WRITE", write))
    lab.raise_flag("stop")
    lab.start().ends(1)
    lab.drop_flag("stop")
    resumed(lab)
    assert [str(saying) in text for text in lab.status()["warnings"]] == ([True] if saying else [])
    copies = [path.read_text().split() for path in lab.path.glob("run/outputs/*")]
    assert copies == [list("01234567")] * ("emptied" in str(saying))
