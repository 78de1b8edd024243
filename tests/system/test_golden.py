"""Fingerprints and seeds are part of the disk format, so they must stay as each release has derived them.

golden/rules-N.json is what `derived` gives for a run of golden/script.py with `--seed 7`, made by the first release
that had those rules. If a test here fails, the change needs new rules: those files are never made again.
"""

import json

import pytest

from support.lab import ROOT

GOLDEN = ROOT / "tests" / "golden"


def derived(run):
    """Read from the journal's text, so that this works on any release's run, and no move of code changes it."""
    lines = (run / "journal" / "000001.log").read_text().splitlines()
    records = [json.loads(line.partition(" ")[2]) for line in lines]
    return {
        "calls": [" ".join(record[2:5]) for record in records if record[0] == "Submitted"],
        "draws": [
            record[7]
            for record in records
            if record[0] == "Finished" and isinstance(record[7], list)
        ],
        "origins": [record[2] for record in records if record[0] == "Checkpointed"],
    }


@pytest.mark.slow
@pytest.mark.parametrize("rules", [1, 2, 3])
def test_fingerprints_and_seeds_are_those_of_the_release(lab, rules):
    lab.start_under_rules(rules, script=GOLDEN / "script.py").ends(0)
    assert derived(lab.path / "run") == json.loads((GOLDEN / f"rules-{rules}.json").read_text())


@pytest.mark.slow
def test_the_seeds_of_joblibs_own_tasks_are_those_of_the_release(lab):
    lab.start_under_rules(3, script=GOLDEN / "tasks.py").ends(0)
    draws = [row["result"] for row in lab.results()]
    assert draws == json.loads((GOLDEN / "tasks.json").read_text())
