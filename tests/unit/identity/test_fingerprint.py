"""Seeded property tests of fingerprints."""

import copy
import pickle
import random
import sys

import numpy as np
from hpcrun.identity.fingerprint import fingerprint

from support.lab import ROOT
from support.values import LEAVES, Plain, build, recipes


def fingerprints():
    return [fingerprint(build(recipe)) for recipe in recipes()]


def test_any_change_of_value_type_dtype_or_shape_gives_another():
    assert len(set(fingerprints())) == len(recipes())


def test_other_processes_agree(lab):
    code = "import test_fingerprint as t; print(*t.fingerprints())"
    for hash_seed in ("1", "2"):
        env = {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": str(ROOT / "tests")}
        other = lab.shell(sys.executable, "-c", code, cwd=ROOT / "tests/unit/identity", env=env)
        assert other.ends(0).out.split() == fingerprints()


def test_a_trip_through_pickle_changes_nothing():
    for recipe in recipes():
        if LEAVES[recipe[0]] is not random.random:  # plain pickle would copy the global generator
            assert fingerprint(pickle.loads(pickle.dumps(build(recipe)))) == fingerprint(
                build(recipe)
            ), recipe


def test_sharing_memory_layout_and_attribute_order_do_not_count():
    shared, matrix = [1.5], np.arange(12.0).reshape(3, 4)
    assert fingerprint([shared, shared]) == fingerprint([[1.5], [1.5]])
    assert fingerprint(matrix) == fingerprint(np.asfortranarray(matrix)) != fingerprint(matrix.T)
    assert fingerprint(matrix[0, ::2]) == fingerprint(np.array([0.0, 2.0]))
    first, second = Plain(1), Plain(1)
    first.a, first.b, second.b, second.a = 1, 2, 2, 1
    assert fingerprint(first) == fingerprint(second)


def test_cycles_and_deep_sharing_end():
    def ring(*values):
        nodes = [Plain(value) for value in values]
        for node in nodes:
            node.neighbours = nodes
        return nodes[0]

    assert (
        fingerprint(ring(*range(40)))
        == fingerprint(ring(*range(40)))
        != fingerprint(ring(*range(39), 0))
    )
    tree = [0]
    for _ in range(100):
        tree = [tree, tree]
    assert fingerprint(tree) == fingerprint(copy.deepcopy(tree))
