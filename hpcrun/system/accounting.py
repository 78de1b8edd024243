"""What the kernel counts for this process, and the limits that it sets."""

from typing import NamedTuple

from hpcrun.system import IS_LINUX

if IS_LINUX:
    import resource


class Limit(NamedTuple):
    """A limit on a resource. A negative value means that there is no limit."""

    soft: int
    hard: int


def own_usage() -> "resource.struct_rusage":
    return resource.getrusage(resource.RUSAGE_SELF)


def reaped_childrens_usage() -> "resource.struct_rusage":
    return resource.getrusage(resource.RUSAGE_CHILDREN)


def open_files_limit() -> Limit:
    return Limit(*resource.getrlimit(resource.RLIMIT_NOFILE))


def set_open_files_limit(limit: Limit) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, limit)


def processes_limit() -> Limit:
    return Limit(*resource.getrlimit(resource.RLIMIT_NPROC))
