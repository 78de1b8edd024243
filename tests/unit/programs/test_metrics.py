"""Reading metrics: the spellings of numbers, and values that are none."""

import math
import random

import pytest
from hpcrun.programs.run.metric_regex import MetricRegex
from hpcrun.programs.run.metrics_file import MetricsFile
from hpcrun.programs.run.numbers import parse_number
from hpcrun.programs.run.output import MetricReader

from support.cpu_limit import cpu_limit

SPELLINGS = {
    "0.125000-119": 1.25e-120,
    "-1.250+120": -1.25e120,
    ".125-119": 1.25e-120,
    "0.25D-02": 0.0025,
    "1.5Q+02": 150.0,
    "+Infinity": math.inf,
    "2.5f-5": 2.5e-5,
    "1.0f0": 1.0,
    "-Inf32": -math.inf,
    **dict.fromkeys(["NaN32", "********", "NA", "<NA>", "N/A"], math.nan),
}
UNREADABLE = [
    "0,25",
    "1.2.3",
    "1//3",
    "-1.#IND",
    "5s",
    "[1, 2]",
    "missing",
    "None",
    "undefined",
    "?",
    "*",
    "",
]
# How a value is printed, and the options with which it is read.
FORMS = {
    "named": (" e =  {}\n", {"named": ["e"]}),
    "unnamed": ("step=1 e={}\n", {}),
    "colon": ("e: {}\n", {"named": ["e"]}),
    "R": ('[1] "e = {}"\n', {"named": ["e"]}),
    "JSON": ('{{"e": {}}}\n', {"named": ["e"]}),
    "JSON text": ('{{"e": "{}"}}\n', {}),
    "bar": ("\r50%|#| 1/2 [00:01, e={}]", {"named": ["e"]}),
    "one group": ("e is {}\n", {"pattern": "e is (.*)", "metric": "e"}),
    "two groups": ("e is {}\n", {"pattern": r"(\w+) is (.*)"}),
}


def last_values(reports):
    """As text, in which NaN equals itself."""
    return {name: repr(float(value)) for report in reports for name, value in report.items()}


def read(output, carried=(), **options):
    reader = MetricReader(**options)
    reader.go_on_from(carried)
    return last_values([*reader.feed(output.encode()), *reader.finish()]), reader.doubts


@pytest.mark.parametrize("form", FORMS)
def test_the_last_value_is_read_or_is_nan(form):
    line, options = FORMS[form]
    for text, value in (SPELLINGS | dict.fromkeys(UNREADABLE, math.nan)).items():
        values, doubts = read(line.format(9.5) + line.format(text), **options)
        assert (values["e"], "e" in doubts) == (repr(value), text in UNREADABLE), text


@pytest.mark.parametrize("seed", range(5))
def test_the_result_depends_on_the_last_value_alone(seed):
    rng = random.Random(seed)
    forms = [
        line for line, options in FORMS.values() if options == {"named": ["e"]} and "%" not in line
    ]
    meanings = SPELLINGS | {"9.5": 9.5, "0.5": 0.5, "0,25": math.nan, "None": math.nan}
    for _ in range(100):
        texts = ["9.5", *rng.choices(list(meanings), k=rng.randint(1, 5))]
        output = "".join(
            rng.choice(forms).format(text) + rng.choice(["", "a remark\n"]) for text in texts
        )
        assert read(output, named=["e"])[0]["e"] == repr(meanings[texts[-1]]), output


def test_any_double_survives_the_spellings_of_fortran_and_julia():
    rng = random.Random(1)
    for _ in range(500):
        value = rng.choice([-1, 1]) * 10 ** rng.uniform(-300, 300)
        digits, exponent = f"{value:.17e}".split("e")
        marks = ["D", "f", ""] if len(exponent) == 4 else ["D", "f"]
        assert parse_number(digits + rng.choice(marks) + exponent) == value


@pytest.mark.parametrize(
    "remark",
    [
        "Plot of loss: saved",
        "best loss: None",
        "Saved loss=0.50.pt",
        "assert loss == expected",
        "  loss = criterion(output, target)",
        "device=cpu element=Na files=**/a",
        '{"loss": 0.5, "settings": {"loss": "mse"}}',
    ],
)
def test_a_remark_is_no_value(remark):
    assert read(f"loss=mse\nloss=0.5\n{remark}\n", named=["loss"]) == ({"loss": "0.5"}, {})


@pytest.mark.parametrize(
    ("line", "result", "is_doubtful"),
    [
        ("12 e = ***** t = ***** (final)", "nan", False),
        ("12 e = diverged t = 1 (final)", "nan", True),
        ("12 e = ***** t = 1 (trial)", "9.5", False),
        ("12 e = -3.5 t = 1 (final)", "9.5", True),
    ],
)
def test_a_line_that_a_pattern_misses_only_for_its_value(line, result, is_doubtful):
    pattern = r"e = +(?P<e>[\d.]+) t = (?P<t>\d+) \(final\)"
    values, doubts = read(f"11 e =   9.5 t = 1 (final)\n{line}\n", pattern=pattern)
    assert (values["e"], bool(doubts)) == (result, is_doubtful)


@pytest.mark.parametrize(
    ("pattern", "lines", "result"),
    [
        (r"r2=([0-9.]+)", "epoch=1 r2=0.5\nepoch=2 r2=*****\n", "nan"),
        (r"step \d+ +([0-9.]+)", "step 1 0.5\nstep 2   *****\n", "nan"),
        (r"step \d+ +([0-9.]+)", "step 1 0.5\nstep 2 done\n", "0.5"),
        (r"^([0-9.]+)$", "0.5\nfinished\n", "0.5"),
    ],
)
def test_a_missed_value_is_found_by_its_place_where_its_label_says_little(pattern, lines, result):
    assert read(lines, pattern=pattern, metric="e")[0]["e"] == result


def test_a_pattern_that_cuts_an_exponent_off_gets_a_warning():
    assert "without its exponent" in read("e=2.5f-5\n", pattern=r"e=([\d.]+)", metric="e")[1]["e"]


def test_a_named_metric_that_never_has_a_number_gets_a_warning_and_no_value():
    values, doubts = read("e=0,25 other=0,5\n", named=["e"])
    assert (values, list(doubts)) == ({}, ["e"])


def test_an_earlier_trys_value_is_withdrawn_only_if_no_number_follows():
    assert read("e=0,25\n", carried=["e", "other"])[0] == {"e": "nan"}
    assert read("e=exact\ne=1\n", carried=["e"]) == ({"e": "1.0"}, {})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("e = 9.500\n", "e = 9.500\ne = *****\n"),
        ("e = 9.500\n" + "-" * 300, "e = *****\n" + "-" * 300),
        ('{"e": 9.5}\n', '{\n "e": null\n}\n'),
        ('{"e": 9.5}\n', '{\n "e": *****\n}\n'),
    ],
    ids=["appended", "above a footer", "indented JSON", "broken JSON"],
)
def test_a_metrics_file_whose_last_value_is_no_number(tmp_path, first, second):
    file = MetricsFile(tmp_path / "m", MetricReader(named=["e"]))
    (tmp_path / "m").write_text(first)
    assert file.read() == [{"e": 9.5}]
    (tmp_path / "m").write_text(second)
    assert last_values(file.read_to_end()) == {"e": "nan"}


def read_as_from_a_pipe(line):
    """The last values and the warnings, where `line` follows a short one."""
    reader = MetricReader()
    data = f"e=9\n{line}\n".encode()
    pieces = [data[start : start + 65536] for start in range(0, len(data), 65536)]
    reports = [report for piece in pieces for report in reader.feed(piece)]
    return last_values(reports), " ".join(reader.warnings)


def test_a_long_line_of_json_is_read_whole():
    line = '{"e": 0.1, "predictions": [' + "0.123456, " * 30_000 + "0]}"
    assert read_as_from_a_pipe(line) == ({"e": "0.1"}, "")


@pytest.mark.parametrize(
    ("start", "length", "is_warned_of"),
    [('{"e": 0.1, "text": "', 17 << 20, True), ("e=0.1 ", 300_000, True), ("", 300_000, False)],
)
def test_a_line_that_is_cut_gets_a_warning_if_it_may_hold_metrics(start, length, is_warned_of):
    _, warnings = read_as_from_a_pipe(start + " " * length)
    assert ("only its end is read" in warnings) == is_warned_of


OUTPUT_PIECES = [
    *"e1.=: -*({[\"'\r\n/",
    "e=",
    "e: ",
    "e=1 ",
    "1%|",
    "it [",
    "\x1b[",
    "best ",
    "nan",
]


@pytest.mark.parametrize("form", ["named", "unnamed", "one group"])
def test_any_output_is_soon_read_and_gives_only_numbers(form):
    rng = random.Random(form)
    runs = [("", "1", " e=1"), ("e=", "1", "x"), ("", "e: 1 ", "")]
    runs += [
        ["".join(rng.choices(OUTPUT_PIECES, k=rng.randint(1, 2))) for _ in range(3)]
        for _ in range(30)
    ]
    for before, repeated, after in runs:
        reader = MetricReader(**FORMS[form][1])
        output = "e=1 e is 1\n" + before + repeated * (30_000 // len(repeated)) + after
        with cpu_limit(2, repr((before, repeated, after))):
            reports = [*reader.feed(output.encode()), *reader.finish()]
        assert {type(value) for report in reports for value in report.values()} <= {int, float}


def bar(label, *losses):
    return "".join(
        f"\r{label}: {n}%|#| {n}/100 [00:01<00:01, loss={loss}]"
        for n, loss in zip((1, 50, 100), losses, strict=True)
    )


@pytest.mark.parametrize(
    ("output", "losses", "is_doubtful"),
    [
        (
            "loss=0.9\nloss=tensor(0.1200, grad_fn=<Mean>)\nloss=np.float64(0.1)",
            [0.9, 0.12, 0.1],
            False,
        ),
        ("Settings(lr=0.1, loss=1)\nloss: 0.12\n", [1, 0.12], False),
        ("{'loss': 0.31, 'epoch': 2.0}\n{'loss': '0.2'}\n{'eval_loss': 9}", [0.31, 0.2], False),
        ("[0]\tloss:0.5\n[1]\tloss:0.5\n", [0.5, 0.5], False),
        (
            "loss: 0.12\nloss=0.1234\nloss=0.0987\nloss: 0.099\nbest loss: 0.05\n",
            [0.1234, 0.0987],
            False,
        ),
        ("\repoch=1 loss=3\repoch=2 loss=2", [3, 2], False),
        (f"{bar('Epoch 0', 9, 8, 7)}\n{bar('Epoch 1', 6, 5, 4)}\n", [7, 4], False),
        (f"{bar('Epoch 0', 9, 8, 7)}{bar('Epoch 1', 6, 5, 4)}", [7, 4], False),
        (f"loss=0.7123\n{bar('Epoch 1', 0.712, 0.712, 0.712)}\nloss=0.5\n", [0.7123, 0.5], False),
        ("\r1/2 [=>..] - loss: 0.9\b\b\r2/2 [====] - loss: 0.8 - val_loss: 1\n", [0.8], False),
        ("epoch 1: val loss=0.40, train loss=0.10\n", [0.1], True),
        ("val loss=0.40\ntrain loss=0.10\n", [0.4, 0.1], True),
        ("loss=0.5\nreg loss: 9\n", [0.5, 9], True),
    ],
)
def test_the_named_metric_is_read_in_the_usual_spellings_and_redraws_are_no_steps(
    output, losses, is_doubtful
):
    for size in (1, 7, 9999):
        reader, data = MetricReader(named=["loss"]), output.encode()
        reports = [
            one for at in range(0, len(data), size) for one in reader.feed(data[at : at + size])
        ] + reader.finish()
        assert ([one["loss"] for one in reports if "loss" in one], bool(reader.doubts)) == (
            losses,
            is_doubtful,
        )


def test_metrics_are_the_same_however_the_output_is_cut():
    output = b'a=1 val/loss=1.e-3,b =-inf\rt=5s v=1.2.3 g=0,25\n\xff\x1b[1mc=2D1\x1b[0m.\n{"d": 4, "e": "x"}\r\nf=nan'
    rng = random.Random(1)
    for _ in range(200):
        cuts, reader = sorted(rng.sample(range(1, len(output)), 6)), MetricReader()
        pieces = [output[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        *reports, last = [report for piece in [*pieces, b""] for report in reader.feed(piece)]
        assert reports == [{"a": 1, "val/loss": 0.001, "b": -math.inf}, {"c": 20}, {"d": 4}]
        assert math.isnan(last["f"])


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        (r"E=(?P<value>\d+(\.\d+)?)", "energy"),
        (r"(\w+)=(?P<value>\d+(\.\d+)?)", "E"),
        (r"(\w+)(:|=)(?P<value>\S+)", "E"),
    ],
)
def test_a_group_named_value_holds_the_value_whatever_other_groups_there_are(pattern, name):
    assert MetricRegex(pattern, "energy", (), {}).read("E=12.5") == {name: 12.5}
