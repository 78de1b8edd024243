"""Where two values differ, and which differences do not count."""

import collections
import copy
import datetime
import io
import itertools
import random
import types

import numpy as np
import pandas as pd
import pytest
from hpcrun.identity.difference import differences
from hpcrun.identity.fingerprint import CallArguments, fingerprint
from hpcrun.identity.outline import LiveNode, StoredNode, store
from hpcrun.identity.paths import IgnoredPaths, steps_of
from hpcrun.pickling.rules import Rules
from hpcrun.script.replay import difference_report

from support.values import Plain, build, recipes

Point = collections.namedtuple("Point", "x stamp")


def all_differences(old, new, ignored=(), nodes=None):
    """With `nodes`, the old value is known only by an outline of that size, made before any name was ignored."""
    rules = Rules(ignored=tuple(ignored))
    before = (
        LiveNode.of(old, rules) if nodes is None else StoredNode.load(store(old, Rules(), nodes))
    )
    return difference_report.collected(
        differences(before, LiveNode.of(new, rules), "v", IgnoredPaths(ignored, "f"))
    )


def difference(*args, **kwargs):
    return next(iter(all_differences(*args, **kwargs)), None)


@pytest.mark.parametrize("fields", [None, property(vars), [["a", int]]])
def test_a_class_that_is_no_named_tuple_may_have_any_fields_attribute(fields):
    Model = type("Model", (types.SimpleNamespace,), {"_fields": fields})
    assert difference(Model(a=1), Model(a=2), nodes=100).path == "v.a"


@pytest.mark.parametrize("nodes", [None, 0, 3, 1000])
def test_outlines_differ_exactly_when_fingerprints_do_and_never_print_two_equal_values(nodes):
    rng, every = random.Random(nodes), recipes()
    for recipe in rng.sample(every, 300):
        assert difference(build(recipe), build(recipe), nodes=nodes) is None
        other = (rng.choice([leaf for leaf, *_ in every if leaf != recipe[0]]), *recipe[1:])
        found = difference(build(recipe), build(other), nodes=nodes)
        assert found.certain
        assert found.old != found.new or "differs" in found.how


@pytest.mark.parametrize("nodes", [None, 1000])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (Plain({"a": [1, 2]}), Plain({"a": [1, 3]}), "v.value['a'][1] was 2, and is 3"),
        (Point(1, 2), Point(1, 3), "v.stamp was 2, and is 3"),
        ([1], [1, 2], "v[1] was missing, and is 2"),
        (
            {"a": 1, "b": 2},
            {"b": 2, "a": 1},
            "v has its keys in another order: it was led by ['a'], and is led by ['b']",
        ),
        (np.eye(2), np.diag([1.0, 5.0]), "v[1, 1] was 1.0, and is 5.0"),
        (
            b"a" * 99 + b"b",
            b"a" * 99 + b"c",
            "v differs at offset 99: it was b'aaaaaaaaaaaab', and is b'aaaaaaaaaaaac'",
        ),
        (
            datetime.date(2020, 1, 2),
            datetime.date(2020, 1, 3),
            "v was datetime.date(2020, 1, 2), and is datetime.date",
        ),
        (pd.DataFrame({"x": [1, 2]}), pd.DataFrame({"x": [1, 4]}), "v['x'][1] was 2, and is 4"),
    ],
)
def test_the_path_leads_to_both_values(old, new, expected, nodes):
    assert str(difference(old, new, nodes=nodes)).startswith(expected)


HOLDERS = [
    lambda x, stamp: {"x": x, "stamp": stamp},
    lambda x, stamp: [Plain(types.SimpleNamespace(x=x, stamp=stamp))],
    lambda x, stamp: collections.OrderedDict(x=x, stamp=stamp),
    lambda x, stamp: lambda: (x, stamp),
    lambda x, stamp: pd.DataFrame({"x": [x], "stamp": [stamp]}),
    Point,
]


@pytest.mark.parametrize("make", HOLDERS)
def test_an_ignored_name_does_not_count_and_the_rest_still_does(make):
    rules = Rules(ignored=("stamp",))
    assert (
        fingerprint(make(1, 5), rules)
        == fingerprint(make(1, 6), rules)
        != fingerprint(make(2, 5), rules)
    )
    for nodes in (None, 1000):
        assert "stamp" in steps_of(difference(make(1, 5), make(1, 6), nodes=nodes).path)
        assert difference(make(1, 5), make(1, 6), ["stamp"], nodes) is None
        assert "x" in steps_of(difference(make(1, 5), make(2, 6), ["stamp"], nodes).path)


def test_what_was_not_kept_is_in_doubt_only_if_it_holds_the_name_and_reads_alike():
    assert not difference({"stamp": 5, "x": 1}, {"stamp": 66, "x": 1}, ["stamp"], nodes=0).certain
    assert difference({"stamp": 5, "x": 1}, {"stamp": 66, "x": 2}, ["stamp"], nodes=0).certain
    assert difference([0] * 50 + [1], [0] * 50 + [2], ["stamp"], nodes=0).certain


def settings(stamp, rate=1, other_stamp=0):
    return Plain(
        {
            "log": {"stamp": stamp, "build time": stamp},
            "model": {"stamp": other_stamp, "rate": rate},
        }
    )


@pytest.mark.parametrize("nodes", [None, 1000])
@pytest.mark.parametrize(
    "paths",
    [
        ["v.value['log']['stamp']", "v.value['log']['build time']"],
        ["v.value.log.stamp", "v.value.log[build time]"],
        ["f:v.value[log]"],
    ],
)
def test_a_path_leaves_out_that_part_alone(paths, nodes):
    assert all_differences(settings(1), settings(2), paths, nodes) == []
    found = all_differences(settings(1), settings(2, rate=2, other_stamp=2), paths, nodes)
    assert [one.path for one in found] == ["v.value['model']['stamp']", "v.value['model']['rate']"]


@pytest.mark.parametrize("path", ["g:v.value.log", "v.value.lo", "v.log", "v", "value.log"])
def test_another_path_leaves_out_nothing(path):
    assert len(all_differences(settings(1), settings(2), [path])) == 2


def test_a_part_that_an_ignored_one_shares_still_counts():
    old, new = ({"log": [model], "model": model} for model in (Plain(1), Plain(2)))
    assert str(difference(old, new, ["v.log"])) == "v['model'].value was 1, and is 2"


def test_the_way_to_an_ignored_path_is_kept_in_the_smallest_outline():
    paths = IgnoredPaths(["v.value.log"])
    old = StoredNode.load(store(settings(1), Rules(), 0, "v", paths))
    assert list(differences(old, LiveNode.of(settings(2), Rules()), "v", paths)) == []
    (found,) = differences(old, LiveNode.of(settings(2, rate=2), Rules()), "v", paths)
    assert (found.path, found.certain) == ("v.value['model']", True)


def test_differences_go_on_after_a_missing_part():
    found = all_differences({"a": 1, "b": 1, "c": 1}, {"b": 2, "c": 1, "d": 1})
    assert list(map(str, found)) == [
        "v['a'] was 1, and is missing",
        "v['b'] was 1, and is 2",
        "v['d'] was missing, and is 1",
    ]


@pytest.mark.parametrize("nodes", [None, 5000])
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (settings, ["v.value.log.stamp", "v.value.log[build time]"]),
        (lambda n: (7, datetime.date(2020, 1, n)), ["v[1]"]),
        (lambda n: (bytes(999) + bytes([n]), 7), ["v[0]"]),
        (lambda n: [{"x": x, "at": 1.8e9 + n} for x in range(99)], ["v[*].at"]),
        (lambda n: [{"weight": x / n} for x in range(99)], []),
        (lambda n: {"model": np.random.default_rng(n).bytes(80)}, []),
        (lambda n: {"at": n, "weights": np.full(3, n)}, []),
        (lambda n: {"at": n, "weights": [0.5, n / 3]}, []),
        (lambda n: {"model": bytes([n]) * 999}, []),
        (lambda n: {"point": (n, n)}, []),
        (lambda n: {"rows": [None] * n}, []),
        (lambda n: {f"w{x}": n for x in range(99)}, []),
    ],
)
def test_the_advice_is_the_narrowest_that_works_and_never_the_weights(make, expected, nodes):
    assert (
        difference_report.paths_to_ignore(all_differences(make(1), make(2), nodes=nodes))
        == expected
    )
    assert bool(all_differences(make(1), make(2), expected, nodes)) == (not expected)


def test_a_part_that_was_too_large_to_keep_is_never_the_advice():
    old, new = ({"rows": [{"n": n}] * 99} for n in (1, 2))
    assert difference_report.paths_to_ignore(all_differences(old, new, nodes=5)) == []


def test_the_keys_of_a_call_cannot_be_ignored():
    one, other = CallArguments(args=(1,), kwargs={}), CallArguments(args=(2,), kwargs={})
    assert fingerprint(one) == fingerprint(dict(one))
    assert fingerprint(one, Rules(ignored=("args",))) != fingerprint(
        other, Rules(ignored=("args",))
    )


def test_a_librarys_names_are_left_out_only_inside_its_own_types():
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV

    def fitted(alpha):
        words = CountVectorizer(stop_words=["aa"]).fit(["aa bb"])
        return words, GridSearchCV(Ridge(), {"alpha": [alpha]}, cv=2).fit(np.eye(4), range(4))

    assert fingerprint(one := fitted(1)) == fingerprint(fitted(1)) != fingerprint(fitted(2))
    assert difference(one, fitted(1), nodes=5000) is None
    for name in ("fit_time", "refit_time_", "_stop_words_id", "mean_fit_time"):
        for make in (dict, types.SimpleNamespace):
            assert fingerprint(make(**{name: 1})) != fingerprint(make(**{name: 2}))
            assert fingerprint(make(**{name: 1}), Rules(2)) == fingerprint(
                make(**{name: 2}), Rules(2)
            )


def test_a_configuration_is_compared_by_its_keys():
    omegaconf = pytest.importorskip("omegaconf", reason="make large-libraries installs it")

    def config(folder, rate=1):
        return omegaconf.OmegaConf.create(
            {"rate": rate, "log": {"folder": folder}, "model": {"lr": "${rate}"}}
        )

    assert difference_report.paths_to_ignore(all_differences(config("a"), config("b"))) == [
        "v.log.folder"
    ]
    for ignored in (["v.log.folder"], ["folder"]):
        assert difference(config("a"), config("b"), ignored, nodes=100) is None
        assert (
            str(difference(config("a"), config("b", rate=2), ignored, nodes=100))
            == "v.rate was 1, and is 2"
        )
    assert fingerprint(config("a").model) != fingerprint(config("a", rate=2).model)


def test_equal_frames_match_however_they_were_made():
    frame = pd.DataFrame({"x": [1.0, -np.nan], "n": [1, 2], "s": ["a", None]})
    frame["y"] = frame["x"] * 2
    read = pd.read_csv(io.StringIO(frame.to_csv()), index_col=0)
    assert fingerprint([frame, frame["y"]]) == fingerprint([read, read["y"]])
    others = [
        frame.astype({"n": float}),
        frame.astype({"s": "category"}),
        frame[::-1],
        frame.rename(columns={"y": "z"}),
    ]
    assert len({fingerprint(one) for one in [frame, *others]}) == 5


class Vertex:
    """Hashes as it is told to, in place of by its address."""

    def __init__(self, label, place):
        self.label, self.near = label, set()
        PLACES[id(self)] = place

    def __hash__(self):
        return PLACES.get(id(self), 0)


PLACES = {}


def graph(edges, labelled, rng):
    vertices = [Vertex(n * labelled, rng.getrandbits(30)) for n in range(12)]
    for one, other in edges:
        vertices[one].near.add(vertices[other])
        vertices[other].near.add(vertices[one])
    return vertices[0]


@pytest.mark.parametrize("labelled", [True, False])
def test_a_cyclic_graph_matches_whatever_the_order_of_its_sets(labelled):
    rng = random.Random(1)
    for _ in range(10):
        edges = [(n, n + 1) for n in range(11)] + rng.sample(
            list(itertools.combinations(range(0, 12, 2), 2)), 6
        )
        prints = {fingerprint(graph(edges, labelled, rng)) for _ in range(5)}
        assert len(prints) == 1
        assert fingerprint(graph(edges[:-1], labelled, rng)) not in prints


def test_a_name_is_ignored_on_a_cycle():
    parent = Plain([])
    parent.value.append(types.SimpleNamespace(parent=parent, stamp=1))
    other = copy.deepcopy(parent)
    other.value[0].stamp = 2
    assert str(difference(parent, other, nodes=100)) == "v.value[0].stamp was 1, and is 2"
    assert difference(parent, other, ["stamp"], nodes=100) is None
