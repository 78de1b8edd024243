"""Functions that change their own state, and those that only seem to."""

import signal

import pytest


@pytest.mark.slow
def test_a_warm_start_gets_one_warning_and_is_exact_when_isolated(lab):
    lab.script("""
        class Solver:
            guess = 1.0
            def solve(self, a):
                if a == 30:
                    hold()
                self.guess = (self.guess + a / self.guess) / 2
                return self.guess
        print("RESULT", hpcrun.map(Solver().solve, range(60)))
    """)
    assert lab.start("--workers", 2, run="shared").ends(0).err.count("changes self.guess") == 1
    assert ["--isolate" in text for text in lab.status("shared")["warnings"]] == [True]

    lab.raise_flag()
    lab.start("--isolate", "--workers", 1).until(lambda: lab.notes()["holding"]).signal(
        signal.SIGKILL
    ).ends(-9)
    lab.drop_flag()
    assert lab.resume("--workers", 2).ends(0).result == str([(1 + a) / 2 for a in range(60)])
    assert lab.status()["warnings"] == []


@pytest.mark.parametrize("returned", ["self", "self.drawn"])
def test_a_change_to_what_is_returned_gets_no_warning_and_another_names_its_option(lab, returned):
    lab.script(f"""
        class Region:
            drawn = 0
            def refill(self, count):
                self.drawn = count
                return {returned}
        hpcrun.map(Region().refill, [5, 6, 7])
    """)
    said = lab.start("--workers", 1).ends(0).err
    assert ("Warning" in said) == ("--ignore state:self.drawn." in said) == (returned != "self")


@pytest.mark.parametrize("read", ["span.start", "start"])
def test_an_attribute_is_not_taken_for_the_global_of_that_name(lab, read):
    lab.script(f"""
        start = time.time()
        hpcrun.map(lambda span: {read}, [range(3, 5)])
    """)
    lab.start().ends(0)
    assert ("start, which <lambda> reads" in lab.resume().ends(0).err) == (read == "start")


def test_a_table_is_loaded_once_by_each_worker(lab):
    lab.script("""
        TABLE = None
        def look_up(n):
            global TABLE
            if TABLE is None:
                note("loaded")
                TABLE = list(range(100))
            return TABLE[n]
        hpcrun.map(look_up, range(50))
    """)
    lab.start("--workers", 1).ends(0)
    assert (lab.lines(), lab.status()["warnings"]) == (["loaded"], [])


def test_what_another_thread_changes_just_before_the_fork_is_not_blamed_on_the_function(lab):
    lab.script("""
        import threading
        stats = {"beats": 0, "scale": 2}
        def beat():
            stats["beats"] += 1
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        os.register_at_fork(before=lambda: threading.active_count() > 1 and beat())
        hpcrun.map(lambda x: x * stats["scale"], range(4))
    """)
    assert "Warning" not in lab.start().ends(0).err
