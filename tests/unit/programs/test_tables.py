"""Tables and templates: whatever is written comes back, and no input takes long."""

import contextlib
import csv
import io
import json
import random

import pytest
from hpcrun.model.errors import HpcrunError
from hpcrun.programs.run import template
from hpcrun.programs.sweep import grids, odd_cells, odd_rows, table

from support.cpu_limit import cpu_limit

PREAMBLE = ["", "  ", "# licence text", "#", "  # more, of it"]
CELL_PIECES = ["a", "B", "1", ".5", ",", ";", "|", '"', "'", " x", "\nx", "é", "{", "\\"]
TABLE_PIECES = [
    "x",
    "1",
    *',;|\t \n\r"#{}[]:-',
    "# ",
    "//",
    "---\n",
    "- x: ",
    "```",
    '{"x": 1}',
    "\0",
    "\\u0000",
]


def values_of(text, wanted=("x",), **options):
    return [row.values for row in table.from_file(text.encode(), "p", wanted, **options)]


def written(rng, rows, ending):
    form = rng.choice([",", ";", "\t", "|", "lines", "array"])
    if form == "lines":
        return ending.join(map(json.dumps, rows))
    if form == "array":
        return json.dumps(rows, indent=1).replace("\n", ending)
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(rows[0]), delimiter=form, lineterminator=ending, quoting=csv.QUOTE_ALL
    )
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("seed", range(5))
def test_a_table_comes_back_as_it_was_written(seed):
    rng = random.Random(seed)
    for _ in range(60):
        names = rng.sample(["x", "rate", "depth", "note"], rng.randint(2, 4))
        rows = [
            {name: "v" + "".join(rng.choices(CELL_PIECES, k=3)) for name in names}
            for _ in range(rng.randint(1, 4))
        ]
        ending = rng.choice(["\n", "\r\n", "\r"])
        lines = [*rng.choices(PREAMBLE, k=rng.choice([0, 1, 40, 100])), written(rng, rows, ending)]
        if rng.random() < 0.3:
            lines = ["```csv", *lines, "```", ""]
        text = rng.choice(["", "\ufeff"]) + ending.join(lines)
        with cpu_limit(1, repr(text)):
            assert values_of(text, names) == rows, text


@pytest.mark.parametrize("seed", range(5))
def test_any_text_is_soon_read_or_refused(seed):
    rng = random.Random(seed)
    for repeats in [1] * 200 + [10_000] * 4:
        before, repeated, after = (
            "".join(rng.choices(TABLE_PIECES, k=rng.randint(0, 4))) for _ in range(3)
        )
        data = (before + repeated * repeats + after).encode()
        with cpu_limit(3, repr((before, repeated, after))), contextlib.suppress(HpcrunError):
            rows = table.from_file(data, "p", {"x"}, columns=rng.choice([(), (), ("x", "y")]))
            assert all(0 <= position < len(rows) for position, _ in odd_rows.find(rows))
            assert not any("\0" in row.values.get("x", "") for row in rows)


def test_the_separator_of_a_table_with_no_header_is_found_below_many_comments():
    with cpu_limit(1):
        assert values_of("# licence\n\n" * 50 + "1;2\n", columns=("x", "y")) == [
            {"x": "1", "y": "2"}
        ]


def test_a_quote_in_a_comment_swallows_no_row_and_a_quoted_cell_holds_no_comment():
    text = 'x,y\n1,a\n# old,"runs\n2,"b\n# c"\n# end"\n'
    assert values_of(text) == [{"x": "1", "y": "a"}, {"x": "2", "y": "b\n# c"}]


@pytest.mark.parametrize("file", ["\ufeffx\r\n1\r\n", '\ufeff{"x": 1}\n'])
def test_joined_files_that_each_have_a_byte_order_mark(file):
    assert values_of(file + file) == [{"x": "1"}] * 2


def test_a_wide_table_takes_time_in_proportion():
    names = [*(f"c{n}" for n in range(30_000)), "x"]
    text = ",".join(names) + ("\n" + "1," * 30_000 + "1") * 2 + "\n" + "2," * 30_000 + "\n"
    with cpu_limit(5):
        rows = table.from_file(text.encode(), "p", {"x"})
        assert (list(rows[0].values), list(odd_rows.find(rows))) == (names, [(2, "a total")])


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        (" \n", "p is empty"),
        ("x\n1\n2\0\n", "line 3: it holds a NUL"),
        ('{"x": 1}\n{"x": "a\\u0000"}', "line 2: x holds the character"),
        ('{"x": "\\ud83d"}', "line 1: x holds the character"),
        ('{"x": 1, "x": 2}', "the name 'x' stands twice"),
        ('{"x": 1}\n{"x": 2,}', "line 2: .* a comma too many"),
        ('{"x": 1},\n{"x": 2}', "line 1: .* a comma too many"),
        ('[{"x": 1,\n "y": 2,\n}]', "line [23]: .* a comma too many"),
        ("{'x': 1}", "double quotes at column 2"),
        ("\n# c\n" * 40 + "---\n- x: 1\n", "YAML"),
    ],
)
def test_a_refusal_names_its_cause(text, saying):
    with cpu_limit(1), pytest.raises(HpcrunError, match=saying):
        values_of(text)


def test_a_seed_keeps_its_samples():
    given = [
        "a=loguniform(1e-5,0.1)",
        "b=loguniform(1e-150,1e150)",
        "c=uniform(-1,1)",
        "d=int(1,1000)",
    ]
    assert [list(row.values.values()) for row in grids.from_distributions(given, 2, seed=1)] == [
        ["0.000222730511", "1.536471502e+113", "-0.7934831863", "135"],
        ["0.05280651199", "604920.4737", "-0.2746636825", "461"],
    ]


def test_samples_of_a_range_whose_ratio_overflows():
    rows = grids.from_distributions(["x=loguniform(1e-300,1e300)"], 400, seed=1)
    samples = [float(row.values["x"]) for row in rows]
    assert all(1e-300 <= sample <= 1e300 for sample in samples)
    assert 70 < sum(sample < 1e-150 for sample in samples) < 130


@pytest.mark.parametrize("seed", range(5))
def test_a_template_is_filled_once_and_the_rest_stays(seed):
    rng = random.Random(seed)
    value = "{x} $(id) \\1 }}"
    in_argument = {"{x}": value, "{{": "{", "}}": "}", "a": "a", "$": "$", "\n": "\n"}
    in_deck = {
        " {x}": f" {value}",
        "${x}": "${x}",
        "{other}": "{other}",
        "{\n": "{\n",
        "\r\n}": "\r\n}",
        "é": "é",
    }
    for _ in range(100):
        pieces = rng.choices(list(in_argument), k=rng.randint(0, 8))
        assert template.fill("".join(pieces), {"x": value}) == "".join(map(in_argument.get, pieces))
        assert template.names(["".join(pieces)]) == ({"x"} if "{x}" in pieces else set())
        pieces = rng.choices(list(in_deck), k=rng.randint(0, 8))
        assert template.fill_deck("".join(pieces).encode(), {"x": value}).decode() == "".join(
            map(in_deck.get, pieces)
        )


@pytest.mark.parametrize("seed", range(5))
def test_any_template_is_soon_filled_or_refused(seed):
    rng = random.Random(seed)
    for _ in range(10):
        before, repeated = ("".join(rng.choices("{{}$x \n", k=rng.randint(1, 3))) for _ in range(2))
        text = before + repeated * 30_000
        with cpu_limit(2, repr((before, repeated))), contextlib.suppress(HpcrunError):
            assert template.fill_deck(text.encode(), {}) == text.encode()
            template.check([text], ["x"])
            assert len(template.fill(text, {"x": "1"})) <= len(text)


@pytest.mark.parametrize(
    ("cell", "is_odd"),
    [
        *(
            (cell, True)
            for cell in [
                "0,25",
                "1\xa0200",
                "1.234,5",
                "\uff10\uff0e\uff11",
                "#N/A",
                "0.1 # best",
                "#0.1",
            ]
        ),
        *((cell, False) for cell in ["1.234", "1.0D-3", "007", "auto", "NA", ""]),
    ],
)
def test_a_number_that_a_program_would_misread_is_noticed(cell, is_odd):
    rows = table.from_file(
        f"x;model;unused\n1;a1;0,5\n2;b2;0,5\n{cell};c3;0,5".encode(), "p", {"x"}
    )
    found = [odd[:3] for odd in odd_cells.find(rows, ["x", "model"])]
    assert found == ([(2, "x", cell)] if is_odd else [])


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("My runs\n  n     mu\n  100   0 \n  200 \t 0.5\n", ()),
        ('"n" "mu"\n"1" 100 0\n"2" 200 0.5\n', ()),
        ('"","n","mu"\n"1",100,0\n"2",200,0.5\n', ()),
        ("# n,mu\n100,0\n200,0.5\n", ()),
        ("# n mu\n100 0\n200 0.5\n", ()),
        ("| n | mu |\n|---|---:|\n| 100 | 0 |\n| 200 | 0.5 |\n", ()),
        ('[\n {"n": 100,\n  "mu": 0},\n {"N": 200, "mu": 0.5}\n]\n', ()),
        ("100,0\n200,0.5\n", ("n", "mu")),
        ("# a comment\n100  0\n200  0.5\n", ("n", " mu")),
    ],
)
def test_tables_as_they_are_really_written(text, columns):
    rows = table.from_file(text.encode(), "p", {"n", "mu"}, columns=columns)
    assert [row.values for row in rows] == [{"n": "100", "mu": "0"}, {"n": "200", "mu": "0.5"}]


def test_one_column_has_no_separator():
    assert table.from_file(b"cmd\necho layers=4,8\n", "p", {"cmd"})[0].values == {
        "cmd": "echo layers=4,8"
    }


@pytest.mark.parametrize(
    ("text", "wanted", "saying"),
    [
        ("100,0\n200,0.5\n", [], "line 1: .* --columns"),
        ("alpha 0.5\nbeta 0.7\n", [], "--columns"),
        ("alpha,0.5\nbeta,0.7\n", ["x"], "--columns"),
        ("- lr: 0.1\n- lr: 0.2\n", ["lr"], "YAML"),
        ("n name\n1 two words\n", ["n"], "line 2: it has 3 values for 2 names"),
        ("n\n0,5\n", ["n"], "2 values for 1 names"),
        ('[{"n": 1},\n {"n": 2', ["n"], "line 2: this is not a JSON array"),
    ],
)
def test_what_could_be_misread_is_refused(text, wanted, saying):
    with pytest.raises(HpcrunError, match=saying):
        table.from_file(text.encode(), "p", wanted)


@pytest.mark.parametrize(
    ("rows", "found"),
    [
        (",1/s a,0.1 b,0.2", [(0, "units")]),
        ("a,0.1 b,0.2 c,0.3 Total,0.6", [(3, "a total")]),
        ("a,0.1 b,0.2 ,0.3", [(2, "a total")]),
        ("a,none b,0.2 c,0.3", []),
        ("max,0.1 min,0.2 mean,0.4", []),
        ("a,0.1 b,0.2 c,0.3", []),
    ],
)
def test_rows_of_units_and_totals_are_noticed(rows, found):
    text = "\n".join(["name,rate", *rows.split()])
    assert list(odd_rows.find(table.from_file(text.encode(), "p", {"rate"}))) == found


@pytest.mark.parametrize(
    ("rows", "is_doubtful"),
    [
        ('"1","2",\n"3","4",\n', True),
        ('"1",2,\r\n"2",4,5\r\n', False),
        ('"1",2,""\n"2",4,""\n', False),
    ],
)
def test_a_row_name_and_a_separator_too_many_may_look_alike(rows, is_doubtful):
    found = table.from_file(f'"a","b"\n{rows}'.encode(), "p", {"a", "b"})
    assert [row.values["a"] for row in found] == ["2", "4"]
    crossed = grids.crossed(found, {"c": ["1"]})
    assert [bool(row.doubt) for row in crossed] == [is_doubtful, False]


def test_samples_follow_their_distributions():
    given = ["a=uniform(2,3)", "b = LogUniform(1e-4, 1)", "c=int(1,3)", "d=choice(x, y)"]
    rows = [row.values for row in grids.from_distributions(given, 1000, seed=1)]
    assert all(2 <= float(row["a"]) <= 3 for row in rows)
    assert 450 < sum(float(row["b"]) < 1e-2 for row in rows) < 550
    assert ({row["c"] for row in rows}, {row["d"] for row in rows}) == (set("123"), set("xy"))
    for bad in (
        "a=normal(0,1)",
        "a=loguniform(0,1)",
        "a=int(1.5,3)",
        "a=uniform(3,2)",
        "uniform(1,2)",
    ):
        with pytest.raises(HpcrunError, match="is not a new name with its distribution"):
            next(grids.from_distributions([bad], 1, 1))
    with pytest.raises(HpcrunError, match="--sample"):
        grids.from_grid(["lr=loguniform(1e-5,1e-1)"])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffrate,note\r\n0.1,a b\r\n007,\r\n",
        "My sweep, December\n\n rate ; note \n0.1;a b\n;\n007;\n\n",
        "RATE\tnote\t\r0.1\ta b\t\r007\t\t\r",
        "# a note on the note, rate\nrate,note\n0.1,a b\n# one more, really\n007,\n",
        'sep=|\n"rate"|"note"\n# a comment\n"0.1"|"a b"\nrate|note\n007|\n',
        '{"rate": 0.1, "note": "a b"}\n\n{" Rate": "007", "note": ""}',
    ],
)
def test_tables_as_people_save_them(text):
    rows = table.from_file(text.encode(), "p", {"rate"})
    assert [row.values for row in rows] == [
        {"rate": "0.1", "note": "a b"},
        {"rate": "007", "note": ""},
    ]


@pytest.mark.parametrize(
    ("data", "saying"),
    [
        (b"rate,note\n1,a\n0,5,b\n", "line 3: it has 3 values for 2 names"),
        (b"rate,rate\n1,2\n", "line 1: the name 'rate' stands twice"),
        (b'rate,note\n1,"a\n2,b\n', "Check its quotes"),
        (b"rate\n\xe9\n", "line 2: this is not UTF-8"),
        (b'{"rate": 1}\n{"other": 2}\n', "line 2: there is no 'rate'"),
        (b"rate\n", "0 rows"),
        (b"Sweep of depth, rate\ndepth,rate\n1,2\n", "line 2: this looks like the header"),
    ],
)
def test_a_table_that_is_ambiguous_names_the_line_and_the_cause(data, saying):
    with pytest.raises(HpcrunError, match=saying):
        table.from_file(data, "p", {"rate"})


def test_a_list_of_commands_with_only_comments_is_not_said_to_have_a_header():
    with pytest.raises(HpcrunError, match="todo has only comments and blank lines"):
        table.from_commands(b"# later\n\n", "todo")


def test_too_many_rows_are_not_given_a_false_count(monkeypatch):
    monkeypatch.setattr(table, "MOST_ROWS", 2)
    with pytest.raises(HpcrunError, match="p has more than 2 rows"):
        table.from_file(b"x\n1\n2\n3\n4\n5\n", "p", {"x"})
    with pytest.raises(HpcrunError, match="todo has more than 2 rows"):
        table.from_commands(b"true\n" * 5, "todo")
