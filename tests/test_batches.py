"""Brief evaluations travel in batches, which must change nothing but the speed."""


def test_a_crash_or_an_error_in_a_batch_affects_only_itself(lab):
    lab.script("""
        def evaluate(n):
            note(n)
            if n % 400 == 399:
                os._exit(1)
            return 1 // (n % 400 != 200)
        results = hpcrun.map(evaluate, range(2000), on_error=lambda error: error.candidate)
        print("RESULT", [n for n in results if n != 1])
    """)
    assert lab.start().ends(0).result == str([n for n in range(2000) if n % 400 in (200, 399)])
    assert len(lab.lines()) == len(lab.notes()) == 2000


def test_a_slow_one_holds_up_nothing_behind_it(lab):
    lab.script("hpcrun.map(lambda n: hold() if n == 1000 else note(n), range(2000))")
    lab.raise_flag()
    command = lab.start("--workers", 2).until(lambda: len(lab.lines()) == 2000, "all the others")
    lab.drop_flag()
    command.ends(0)
    assert len(lab.lines()) == len(lab.notes()) == 2000
