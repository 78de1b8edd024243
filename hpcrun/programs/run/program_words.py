"""A guess at which words of a command name its program, behind launchers and interpreters."""

import itertools
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence

from hpcrun.programs.run.interpreters import SHELLS, is_interpreter, is_python
from hpcrun.schedulers import LAUNCHER_NAMES
from hpcrun.worker import launchers

# These take `-m MODULE`, as Python does.
_PYTHON_LAUNCHERS = {"torchrun", "accelerate", "deepspeed", "horovodrun", "uv"}
_LAUNCHER_MODULES = ("torch.distributed.", "accelerate.", "mpi4py")
_PREFIXES = {"env", "exec", "time", "timeout", "nohup", "stdbuf", "xvfb-run"}
_PLACERS = {"nice", "ionice", "taskset", "numactl"}
_CONTAINERS = {"apptainer", "singularity", "shifter"}
_ENVIRONMENTS = {"conda", "mamba", "micromamba", "poetry", "pixi"}
_SHELL_WORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{", "command"}
# A wrapper is a word that runs a command which follows it.
_WRAPPERS = _PYTHON_LAUNCHERS.union(
    LAUNCHER_NAMES, _PREFIXES, _PLACERS, _CONTAINERS, _ENVIRONMENTS, _SHELL_WORDS
)
_SCRIPT_SUFFIXES = (".py", ".sh", ".r", ".jl", ".m", ".pl", ".rb", ".js", ".jar")
# A variable, a time or a set of CPUs, as after env, timeout or taskset.
_SETTING = re.compile(r"\w+=.*|[\d.,:-]+[smhd]?|0x[\da-f]+", re.DOTALL)
_SHELL_CODE_FLAG = re.compile(r"-[a-z]*c")
_SEPARATOR = re.compile(r"[;&|()\n]+")
_REDIRECTION = re.compile(r"&?[<>]+&?")


def program_words(argv: Sequence[str], cwd: str) -> list[str]:
    """The words of a command that may say which program it runs."""
    found: list[str] = []
    wrappers: list[str] = []
    # Once a word has been found that surely is a program, the options after it are that program's.
    has_program = False
    for previous, word in itertools.pairwise(["", *argv]):
        name = os.path.basename(word)
        follows_option = _may_take_value(previous)
        wrapper = wrappers[-1] if wrappers else ""
        if _is_wrapper(name) and not (has_program and follows_option):
            wrappers.append(name)
        elif has_program:
            # The program that was found first may be the user's own wrapper of this one.
            if not follows_option and _is_program_file(word, cwd):
                found.append(word)
        elif wrapper in SHELLS and _SHELL_CODE_FLAG.fullmatch(previous):
            for command in _commands_in(word):
                found += program_words(command, cwd)
            has_program = True
        elif previous in ("-c", "-e") and is_interpreter(wrapper) and wrapper not in SHELLS:
            found.append(word)  # the code itself
            has_program = True
        elif previous == "-m" and any(map(_runs_modules, wrappers)):
            found.append(word)
            has_program = not word.startswith(_LAUNCHER_MODULES)
        elif _is_option_or_setting(word):
            continue
        elif _is_program_file(word, cwd) or shutil.which(word):
            found.append(word)
            is_script = is_interpreter(wrapper) and word.lower().endswith(_SCRIPT_SUFFIXES)
            has_program = is_script or not follows_option  # else it may be only that option's value
        elif not follows_option:
            found.append(word)  # a container's image, or a program that only the container has
            has_program = not wrapper or is_interpreter(wrapper)
    return found


def _may_take_value(word: str) -> bool:
    """Whether `word` is an option to which the next word may belong."""
    return word.startswith("-") and word != "--" and "=" not in word


def _is_wrapper(name: str) -> bool:
    return name in _WRAPPERS or is_interpreter(name) or launchers.is_launcher(name)


def _runs_modules(wrapper: str) -> bool:
    return is_python(wrapper) or wrapper in _PYTHON_LAUNCHERS


def _is_option_or_setting(word: str) -> bool:
    return word.startswith("-") or _SETTING.fullmatch(word) is not None


def _is_program_file(word: str, cwd: str) -> bool:
    if _is_option_or_setting(word):
        return False
    if word.lower().endswith(_SCRIPT_SUFFIXES):
        return True
    return os.sep in word and shutil.which(os.path.join(cwd, word)) is not None


def _commands_in(code: str) -> Iterator[list[str]]:
    """The simple commands of a shell's `-c`, without their redirections.

    Code that cannot be split counts as one word.
    """
    lexer = shlex.shlex(code, posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace = " \t"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        words = list(lexer)
    except ValueError:
        yield [code]
        return
    command: list[str] = []
    for previous, word in itertools.pairwise(["", *words]):
        if _SEPARATOR.fullmatch(word):
            yield command
            command = []
        elif not (_REDIRECTION.fullmatch(word) or _REDIRECTION.fullmatch(previous)):
            command.append(word)
    yield command
