"""Deferred annotations, and a fork server by default. Older Pythons do not collect this file."""

import pytest


@pytest.mark.parametrize("backend", ["local", "spawn"])
def test_annotations_may_name_what_only_a_type_checker_imports(lab, backend):
    lab.script("""
        import dataclasses, functools, threading, typing
        if typing.TYPE_CHECKING:
            from numpy.typing import ArrayLike
        lock = threading.Lock()  # cannot travel, and an unevaluated annotation leads to every global

        @dataclasses.dataclass
        class Point:
            x: ArrayLike
            more: list[ArrayLike] | None = None
            def doubled(self) -> ArrayLike:
                return self.x * 2

        class Pair(typing.NamedTuple):
            first: ArrayLike
            second: int = 1

        def passed_on(function):
            @functools.wraps(function)
            def wrapper(*args):
                return function(*args)
            return wrapper

        @passed_on
        def evaluate(point: Point, *, unused: ArrayLike = 0) -> Pair:
            return Pair(point.doubled())

        def make_rate(scale):
            def rate(step: ArrayLike) -> ArrayLike:
                return scale * step
            return rate

        state = hpcrun.restore({"rate": make_rate(3)})
        results = hpcrun.map(evaluate, [Point(n) for n in range(3)])
        hpcrun.checkpoint(state)
        print("RESULT", [state["rate"](pair.first) for pair in results])
    """)
    assert lab.start("--backend", backend).ends(0).result == "[0, 6, 12]"


@pytest.mark.parametrize("backend", ["local", "spawn"])
def test_an_evaluation_has_a_pool_after_the_script_has_started_a_process(lab, backend):
    lab.script("""
        import concurrent.futures, multiprocessing
        def square(x):
            return x * x
        def nested(n):
            with concurrent.futures.ProcessPoolExecutor(1) as executor:
                return sum(executor.map(square, range(n)))
        def start_a_process():
            process = multiprocessing.Process(target=square, args=(1,))
            process.start()
            process.join()
            return process.exitcode
        if __name__ == "__main__":
            print("RESULT", start_a_process(), hpcrun.map(nested, [3, 4]), start_a_process())
    """)
    assert lab.start("--backend", backend).ends(0).result == "0 [5, 14] 0"


def test_a_loops_closures_and_methods_come_back_bound_to_the_live_objects(lab):
    lab.script("""
        def main():
            rows = []
            state = {"rows": rows, "add": rows.append, "count": lambda: len(rows)}
            for step in hpcrun.loop(range(5), state=state):
                if step == 3 and flag("fail"):
                    raise SystemExit(1)
                state["add"](state["count"]())
            print("RESULT", rows)
        main()
    """)
    lab.raise_flag("fail")
    lab.start("--checkpoint-every", "0.000001s").ends(1)
    lab.drop_flag("fail")
    assert lab.resume().ends(0).result == "[0, 1, 2, 3, 4]"
