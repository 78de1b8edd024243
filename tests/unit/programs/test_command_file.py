"""What is said of a file of commands that was written for something else."""

import pytest
from hpcrun.model.settings import Settings
from hpcrun.programs.sweep import command_file, table


def doubts(text, shell):
    settings = Settings(script="todo", args=[shell, "-c", "{command}"], commands=True)
    return list(
        command_file.doubts(settings, text.encode(), table.from_commands(text.encode(), "todo"))
    )


def test_each_kind_of_directive_gets_one_warning_with_its_lines():
    text = "#!/bin/bash\r#SBATCH -n 4\r#DISBATCH PREFIX cd a;\rtrue\r# DISBATCH is not used\r #DISBATCH BARRIER\r"
    sbatch, disbatch = doubts(text, "bash")
    assert "#SBATCH directives (line 2)" in sbatch
    assert "#DISBATCH directives (lines 3, 6)" in disbatch


@pytest.mark.parametrize(
    ("line", "needs_bash"),
    [
        ("cd a && source env.sh", True),
        ("[[ -e done ]] || ./solve", True),
        ("./solve {1..4}", True),
        ("./solve --source a > log 2>&1", False),
    ],
)
def test_lines_for_bash_get_a_warning_only_under_sh(line, needs_bash):
    assert bool(doubts(line, "sh")) == needs_bash
    assert not doubts(line, "bash")
