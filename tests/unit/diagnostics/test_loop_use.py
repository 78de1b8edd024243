"""What is said of the code round `hpcrun.loop`."""

import pytest
from hpcrun.diagnostics.script import loop_use

FOR = "for n in hpcrun.loop(items, saved=saved):\n    "


@pytest.mark.parametrize(
    ("code", "saying"),
    [
        (FOR + "total += n", "carries total beyond"),
        (FOR + "if n < best: best = n", "carries best beyond"),
        (FOR + "rows.append(n); table[n] = 1", "carries rows, table beyond"),
        (FOR + "table.at[n, 'y'] = next(counter)", "carries counter, table beyond"),
        (FOR + "x = np.append(n, 1); saved.rows[n].y = table.at[x]", None),
        (FOR + "saved = saved + n", "carries saved beyond"),
        (FOR + "loss = n\nprint(loss)", "carries loss beyond"),
        ("for i, n in enumerate(tqdm(hpcrun.loop(items))): pass", "inside enumerate()"),
        ("rows = [n for n in loop(items)]", "inside a comprehension"),
        (FOR + "saved += n; saved.append(n); saved[0] = n", None),
        (FOR + "x = n; y = [x for x in range(x)]; y.append(x); n = n + 1\nx = 0\nprint(x)", None),
        (FOR + "for m in range(3): z = m", None),
        (FOR + "walkers = [step(one) for one in walkers]", "carries walkers beyond"),
        (FOR + "y = {k: k + last for k in keys}; last = n", "carries last beyond"),
        (FOR + "losses = f(n)\nprint(sum(one for one in losses))", "carries losses beyond"),
        (FOR + "y = [x for row in rows for x in row]; x = row = 1\n[y for y in rows]", None),
        (FOR + "y = [z for x in rows if (z := f(x))]", None),
        (FOR + "saved.append(n)\nprint(n)", "carries n beyond"),
        (FOR + "saved.append(n)\nfor n in rows: print(n)", None),
        ("bar = tqdm(loop(items))\nfor i, n in enumerate(bar): pass", "inside enumerate()"),
        ("bar = tqdm(loop(items))\nfor n in bar: bar.update()\nbar = []\nlist(bar)", None),
        (FOR + "silenced += 1", None),
        ("for n in tqdm(hpcrun.loop(enumerate(items))): print(n)", None),
    ],
)
def test_a_warning_is_given_only_for_what_a_resume_would_lose(tmp_path, code, saying):
    (tmp_path / "script.py").write_text(code)
    found = loop_use.warnings(str(tmp_path / "script.py"), 1, ["state:silenced"])
    assert [saying in text for text in found] == [True] * bool(saying)
