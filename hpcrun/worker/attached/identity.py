"""Which rank this process is, and by what name its checkpoints are known."""

import argparse
import dataclasses
import numbers
import os
import sys
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any, NamedTuple

from hpcrun import schedulers
from hpcrun.identity.fingerprint import fingerprint
from hpcrun.ipc.messages import AttemptConfig
from hpcrun.model.settings import Settings
from hpcrun.worker import offer

# The packages whose worker processes take whichever task comes next.
_POOLS = ("multiprocessing.pool", "multiprocess.pool", "concurrent.futures", "loky", "distributed")
_DEEPEST_SETTING = 4  # how many levels of a process's nested arguments go into its name
_MOST_SETTINGS = 1000  # how many items of each list, dict or object among them do
# The beginnings of the names of variables that launchers, shells and hpcrun itself set.
_LAUNCHERS_VARIABLES = (
    *("HPCRUN_", "_", "PWD", "OLDPWD", "SHLVL", "TMPDIR", "HOSTNAME"),
    *schedulers.TASK_VARIABLES,
    *("MASTER_", "RANK", "WORLD_SIZE", "LOCAL_", "GROUP_", "ROLE_", "TORCHELASTIC_", "OMP_"),
    *("OMPI_", "PMI", "PRTE_", "HFI_", "IPATH_", "HYDI_", "CUDA_VISIBLE_", "ROCR_VISIBLE_"),
)


class Rank(NamedTuple):
    number: int
    size: int


ALONE = Rank(0, 1)


def rank_by_library() -> Rank:
    """What PyTorch or mpi4py says, if this process has set one of them up."""
    torch = sys.modules.get("torch.distributed")
    if torch and hasattr(torch, "is_initialized") and torch.is_initialized():
        return Rank(torch.get_rank(), torch.get_world_size())
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        return Rank(mpi.COMM_WORLD.Get_rank(), mpi.COMM_WORLD.Get_size())
    return ALONE


def rank() -> Rank:
    """This process's rank, by the libraries or else by the variables that a launcher has set."""
    if (found := rank_by_library()) != ALONE:
        return found
    if offer.launch() == os.environ.get(offer.OWN_LAUNCH):
        return ALONE  # any variables of a launch are only inherited from the owner
    for names in offer.RANK_VARIABLES:
        number, size = (os.environ.get(name, "") for name in names)
        if number.isdecimal() and size.isdecimal() and int(number) < int(size):
            return Rank(int(number), int(size))
    task = schedulers.this_task()
    return Rank(task.number, task.size) if task else ALONE


def launch() -> str:
    """The same text in all the ranks of one launch, and another in those of any other."""
    by_variables = offer.launch()
    torch = sys.modules.get("torch.distributed.distributed_c10d")
    has_store = torch and torch.is_initialized() and hasattr(torch, "_get_default_store")
    if not (torch and has_store and by_variables == os.environ.get(offer.OWN_LAUNCH)):
        return by_variables
    # No launcher has set variables, so PyTorch's ranks have met by a file or an address in their
    # code. The first to get here puts a random name in their shared store, and the others read it.
    return str(torch._get_default_store().compare_set("hpcrun", "", os.urandom(8).hex()))


def is_worker_of_pool() -> bool:
    target, _ = _target_and_arguments()
    module = f".{getattr(target, '__module__', '')}."
    return any(f".{pool}." in module for pool in _POOLS)


def name(config: AttemptConfig, working_folder: str) -> str:
    """The name by which this process's checkpoints are known. It is part of the disk format.

    It is made of the process's file, its function if `multiprocessing` has started it, the
    arguments of both, and its folder.
    """
    main = sys.modules["__main__"]
    module = getattr(getattr(main, "__spec__", None), "name", "")
    file = getattr(main, "__file__", "")
    words = [module or (_movable(file, config) if file else sys.argv[0])]
    if not _is_the_command(config.settings):
        words += sys.argv[1:]
    target, arguments = _target_and_arguments()
    if target:
        words.append(getattr(target, "__qualname__", type(target).__qualname__))
        words += _plain_words(arguments, _DEEPEST_SETTING)
    words += ["in", _movable(working_folder, config)]
    return " ".join(words).replace(config.root, "")


def _plain_words(value: Any, depth: int) -> list[str]:
    """The numbers, texts and paths in a value, and in the kinds of object that hold settings."""
    if isinstance(value, (str, numbers.Number, PurePath)):
        return [str(value)]
    if isinstance(value, (argparse.Namespace, SimpleNamespace)):
        value = vars(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {
            field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)
        }
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=str)]
    if not (depth and isinstance(value, (list, tuple))):
        return []
    return [word for part in value[:_MOST_SETTINGS] for word in _plain_words(part, depth - 1)]


def own_variables() -> dict[str, str]:
    """Checksums of the variables that were set for this process, other than by a launcher."""
    inherited = set(os.environ.get(offer.OWN_VARIABLES, "").split())
    checksums = {os.fsdecode(name): checksum for name, checksum in offer.checksums().items()}
    return {
        name: checksum
        for name, checksum in checksums.items()
        if checksum not in inherited and not name.startswith(_LAUNCHERS_VARIABLES)
    }


def _movable(path: str, config: AttemptConfig) -> str:
    """A form of the path that stays when the run's directory or the project is moved."""
    real = Path(path).resolve()
    if config.script and real == Path(config.script).resolve():  # which may be the run's copy
        return os.path.basename(config.script)
    for base, prefix in ((config.root, "RUN/"), (config.cwd, "")):
        if real.is_relative_to(Path(base).resolve()):
            return f"{prefix}{real.relative_to(Path(base).resolve())}"
    return str(real)


def other_arguments() -> str:
    """A fingerprint of all arguments that `multiprocessing` has given it, to warn of a change."""
    _, arguments = _target_and_arguments()
    return " ".join(map(_fingerprint_or_type, arguments))


def _fingerprint_or_type(value: Any) -> str:
    try:
        return fingerprint(value)
    except Exception:  # a queue or a lock has a pickle only while a process is being started
        return type(value).__qualname__


def _is_the_command(settings: Settings) -> bool:
    """Whether this process's arguments are those of the run's own command.

    `name` leaves those out, since the run itself decides what a change to them means.
    """
    if not settings.sweep:
        return sys.argv[1:] == settings.args
    count = len(sys.argv)
    if count > len(settings.args):
        return False
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    module = getattr(spec, "name", "").removesuffix(".__main__")
    word = settings.args[-count]
    return word == module or os.path.basename(word) == os.path.basename(sys.argv[0])


def _target_and_arguments() -> tuple[Any, list[Any]]:
    """The function that `multiprocessing` runs in this process, and its arguments.

    The function is None if something else has started the process.
    """
    for package in ("multiprocessing", "multiprocess"):
        module = sys.modules.get(f"{package}.process")
        if module and module.parent_process():
            process = module.current_process()
            target = process._target or type(process)
            arguments = [*process._args, *process._kwargs.values()]
            if target.__module__ == "torch.multiprocessing.spawn":  # it wraps the user's function
                target, rank, given, *_ = arguments
                arguments = [rank, *given]
            return target, arguments
    return None, []
