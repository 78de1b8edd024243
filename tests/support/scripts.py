"""Scripts that the tests of several files run, and editing a script."""


def edited(text, *pairs):
    """`text` with each old part replaced by the new one after it. Every old part must be there."""
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text, f"the script has no {old!r}"
        text = text.replace(old, new)
    return text


HELD = """
    def evaluate(n):
        note("holding")
        while flag("hold") and not hpcrun.current().stop_requested:
            time.sleep(0.01)
    hpcrun.map(evaluate, [1])
"""


KILLED = "os.kill(os.getpid(), signal.SIGKILL)"


GENERATIONS = """
    import functools
    import numpy as np
    def evaluate(x, shift):
        note(hpcrun.current().id)
        return x + shift
    function = functools.partial(evaluate, shift=1)
    rng = np.random.default_rng()
    generation, total, rng = hpcrun.restore((0, 0.0, rng))
    while generation < int(sys.argv[1]):
        total += sum(hpcrun.map(function, rng.uniform(0, 5, 3)))
        generation += 1
        hpcrun.checkpoint((generation, total, rng))
    print("RESULT", total)
"""
