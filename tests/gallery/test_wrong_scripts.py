"""Scripts that each resume wrongly in another way. `check` must fail each, and name the cause."""

import os

import pytest

pytestmark = pytest.mark.slow

# A training. Each entry gives what comes before its loop, in it and after it.
TRAINING = """
    import itertools, json, pickle
    {}
    first, x = hpcrun.restore((0, 1.0))
    for epoch in range(first, 8):
        {}
        hpcrun.checkpoint((epoch + 1, x))
    {}
"""
# A search. Each entry gives what comes before its loop, in its function, in its loop and after it.
SEARCH = """
    import itertools, json, pickle
    {}
    def simulate(n):
        {}
        return n * n
    for generation in range(3):
        values = hpcrun.map(simulate, [3 * generation + n for n in range(3)])
        {}
    {}
"""
OTHER_STATE = "had another state at checkpoint 3 after it was resumed"
PRINTED = "it printed something else"

TRAININGS = {
    "momentum": ("speed = 0", "speed = speed / 2 + 1; x += speed", "", OTHER_STATE),
    "own generator": ("rng = random.Random(1)", "x += rng.random()", "", OTHER_STATE),
    "iterator of data": ("data = itertools.count()", "x += next(data)", "", OTHER_STATE),
    "clock in the state": ("", "x = time.time()", "", "when it was run twice"),
    "best so far": ("best = 9", "best = min(best, abs(epoch - 2))", "print(best)", PRINTED),
    "history": ("seen = []", "seen.append(epoch)", "json.dump(seen, open('h', 'w'))", "lines in h"),
    "pickled history": (
        "seen = []",
        "seen.append(epoch / 7)",
        "pickle.dump(seen, open('h.pkl', 'wb'))",
        "other contents in h.pkl",
    ),
    "log that is emptied": ("log = open('m.csv', 'w')", "print(epoch, file=log)", "", "in m.csv"),
    "header in each attempt": ("print('epoch', file=open('m.csv', 'a'))", "pass", "", "more often"),
    "variable of an early pass": ("", "if epoch == 0: early = 1", "print(early)", "NameError"),
    "file at the fifth pass of an attempt": (
        "passes = itertools.count()",
        "next(passes) == 4 and open('fifth', 'w').close()",
        "",
        "did not write fifth",
    ),
}
SEARCHES = {
    "folder must be new": ("os.mkdir('out')", "pass", "pass", "", "FileExistsError"),
    "rows appended again": ("", "pass", "print(values, file=open('t', 'a'))", "", "more often"),
    "rows of a program": (
        "open('t', 'w').close()",
        "os.system(f'echo {n} >> t')",
        "pass",
        "",
        "other lines in t",
    ),
    "file held open": ("t = open('t', 'w')", "print(n, file=t)", "pass", "", "other lines in t"),
    "parts that are cleaned up": (
        "import glob; total = 0",
        "open(f'{n}.part', 'w').close()",
        "total += len([os.remove(part) for part in glob.glob('*.part')])",
        "print('parts', total)",
        "unbroken: parts 9",
    ),
    "dated folder": (
        "out = f'out{time.time_ns()}'; os.mkdir(out)",
        "open(f'{out}/{n}', 'w').close()",
        "pass",
        "print('files', len(os.listdir(out)))",
        "unbroken: files 9",
    ),
    "count of starts": (
        "print(file=open('starts.log', 'a'), flush=True)",
        "pass",
        "pass",
        "print('start', os.path.getsize('starts.log'))",
        "unbroken: start 1",
    ),
    "sum that replay skips": (
        "total = 0",
        "pass",
        "total += 0 if hpcrun.replaying() else sum(values)",
        "print('total', total)",
        "unbroken: total 204",
    ),
    "candidates from its own file": (
        "n = len(os.listdir()); open(f'mark{n}', 'w').close(); hpcrun.map(abs, [n])",
        "pass",
        "pass",
        "",
        "is not the one that was recorded",
    ),
}
CASES = [
    pytest.param(template.format(*parts), saying, id=name)
    for template, entries in ((TRAINING, TRAININGS), (SEARCH, SEARCHES))
    for name, (*parts, saying) in entries.items()
]


# Together they take minutes, so `make test` runs the first of each kind, and `make gallery` all.
@pytest.mark.parametrize(
    ("script", "saying"), CASES if os.environ.get("GALLERY") else CASES[:: len(TRAININGS)]
)
def test_check_fails_it(lab, script, saying):
    lab.script(script)
    assert saying in lab.hpcrun("check", "script.py", "--time", "100s").ends(1, 4).out
