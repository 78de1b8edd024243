"""What import-linter cannot see: which names the source of each package uses."""

import re

from support.lab import ROOT


def test_only_the_schedulers_package_names_slurms_commands_variables_or_states():
    slurms = re.compile(
        r"""SLURM|["'](s(batch|run|queue|control|cancel|acct)|PENDING|COMPLETING|BatchFlag)["']"""
    )
    others = [path for path in (ROOT / "hpcrun").rglob("*.py") if "schedulers" not in path.parts]
    assert [path.name for path in others if slurms.search(path.read_text())] == []
    assert slurms.search((ROOT / "hpcrun" / "schedulers" / "slurm" / "queue.py").read_text())


def test_only_the_system_package_makes_calls_that_are_particular_to_linux():
    linuxs = re.compile(
        r"""["']/?(proc|sys|dev/shm)/|["']/proc["']|CDLL\(None"""
        r"|^\s*(import|from) (fcntl|resource|termios|tty|pty|pwd|grp)\b"
        r"|\b(os|select|signal|socket|fcntl)\.(memfd|pidfd|pipe2|sched_|eventfd|O_DIRECT\b|O_PATH|O_TMPFILE|epoll|MSG_NOS)"
        r"|\bSIGRT|\bos\.(waitid|RTLD_NOLOAD)|libcuda\.so"
        r"|\.(children|parents)\((recursive=True)?\)|process_iter",  # psutil's searches, which fail under hidepid
        re.MULTILINE,
    )
    package = ROOT / "hpcrun"
    found = {
        path.relative_to(package)
        for path in package.rglob("*.py")
        if linuxs.search(path.read_text())
    }
    assert sorted(str(path) for path in found if path.parts[0] != "system") == []
    assert found


def sources_matching(pattern):
    package = ROOT / "hpcrun"
    paths = [path for path in package.rglob("*.py") if re.search(pattern, path.read_text())]
    return {str(path.relative_to(package)) for path in paths}


def test_programs_are_started_in_one_way():
    starts = r"subprocess\.(Popen|run|call|check_\w+)\(|os\.(system|popen|posix_spawn)\("
    assert sources_matching(starts) == {
        "system/helpers.py",
        "programs/run/running.py",  # the user's program, which runs below the keeper
    }


def test_only_what_a_keeper_or_a_guard_ends_is_not_a_helper():
    assert sources_matching(r"helpers\.start\(|os\.fork\(") == {
        "backends/engine.py",  # the guard
        "backends/nodes.py",  # below the guard
        "libraries/torch.py",  # only the script and its workers ask it
        "runner/keeper.py",
        "runner/ranks.py",  # below the keeper, or ended with their connection
        "supervisor/driver/interpreter.py",  # the keeper
        "system/guard.py",
        "system/processes.py",
        "worker/forkserver/spawned.py",  # below the keeper, or below an agent
    }


def test_children_are_reaped_in_one_way():
    assert sources_matching(r"os\.wait(pid|3|4)?\(") == {"system/processes.py"}


def test_no_test_edits_a_script_by_a_replace_that_can_miss():
    """`edited` fails if the old text is not there. Scripts are constants, so their names are upper case."""
    unchecked = re.compile(r"\b[A-Z_]{3,}(\[.*\])?\s*\.replace\(|script\(.*\.replace\(")
    tests = (ROOT / "tests").rglob("test_*.py")
    assert [path.name for path in tests if unchecked.search(path.read_text())] == []
    assert unchecked.search(".".join(["LOOP", "replace(a, b)"]))
