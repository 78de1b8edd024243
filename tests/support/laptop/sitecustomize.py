"""On PYTHONPATH, takes from Python what it lacks on the system that LAPTOP names: darwin or win32."""

import enum
import fnmatch
import importlib
import os
import signal
import subprocess
import sys
import time
import types

# What a system lacks, as patterns of names in each module. "*" is the module itself.
MACOS_LACKS = {
    "os": "memfd_create MFD_* pidfd_open P_PIDFD pipe2 sched_*affinity waitid O_DIRECT O_NOATIME O_PATH O_TMPFILE "
    "eventfd* splice copy_file_range fdatasync posix_fa* *xattr *etres?id",
    "select": "epoll EPOLL*",
    "signal": "SIGRT* SIGPWR SIGCLD SIGPOLL SIGSTKFLT sigtimedwait sigwaitinfo pidfd_send_signal",
    "socket": "MSG_NOSIGNAL SO_PEERCRED SOCK_CLOEXEC SOCK_NONBLOCK",
    "time": "pthread_getcpuclockid CLOCK_BOOTTIME",
    "fcntl": "F_?ETSIG F_?ETPIPE_SZ",
}
WINDOWS_LACKS_TOO = {
    "os": "fork* register_at_fork wait wait3 wait4 killpg ?etpgid ?etpgrp ?etsid get[ug]id gete[ug]id getgroups "
    "tc?etpgrp pread* pwrite* ?et_blocking O_NONBLOCK O_CLOEXEC O_ASYNC O_ACCMODE O_SYNC O_NOFOLLOW O_DIRECTORY "
    "openpty RTLD_* W[A-Z]*D WNO* P_ALL sched_* nice mkfifo *chown statvfs sysconf getloadavg",
    "select": "poll POLL*",
    "signal": "SIGHUP SIGUSR? SIGXCPU SIGXFSZ SIGKILL SIGSTOP SIGCONT SIGCHLD SIGALRM SIGPIPE SIGQUIT SIGBUS SIGTRAP "
    "SIGTSTP SIGTT* SIGURG SIGWINCH SIGVTALRM SIGPROF SIGIO SIGIOT SIGSYS SIG_*BLOCK SIG_SETMASK pthread_* "
    "siginterrupt alarm ?etitimer pause sigwait sigpending",
    "socket": "AF_UNIX CMSG_* SCM_* MSG_DONTWAIT send_fds recv_fds",
    "time": "clock_* CLOCK_* tzset",
    "mmap": "MAP_* PROT_* MADV_*",
}
NO_MODULES_ON_WINDOWS = ["fcntl", "resource", "termios", "tty", "pty", "pwd", "grp"]
# These choose their ways when they are imported, and have ways of their own for each system.
KNOW_EACH_SYSTEM = [
    "psutil",
    "selectors",
    "shutil",
    "tempfile",
    "uuid",
    "multiprocessing.connection",
]
WINDOWS_TICKS_PER_S = 64
LINUXS_FOLDERS = ("/proc", "/sys/", "/dev/shm")


def take_away(lacks):
    for module_name, patterns in lacks.items():
        names = vars(importlib.import_module(module_name))
        for pattern in patterns.split():
            for name in fnmatch.filter(list(names), pattern):
                del names[name]


def is_called_by(package):
    return sys._getframe(2).f_globals["__name__"].startswith(package)


def hide_linuxs_files(event, args):
    is_linuxs = event in ("open", "os.listdir", "os.scandir") and str(args[0]).startswith(
        LINUXS_FOLDERS
    )
    if is_linuxs and not is_called_by("psutil"):
        raise FileNotFoundError(2, "No such file or directory", args[0])


def open_no_folder(path, *args, real=os.open, **options):
    if os.path.isdir(path) and not is_called_by("shutil"):
        raise PermissionError(13, "Permission denied", path)
    return real(path, *args, **options)


def become(platform):
    for name in KNOW_EACH_SYSTEM:
        importlib.import_module(name)
    # These two are Linux's editions all the same, and go on needing what is taken away.
    subprocess.os = types.SimpleNamespace(**vars(os))
    sys.modules["psutil"].signal = types.SimpleNamespace(**vars(signal))
    take_away(MACOS_LACKS)
    if platform == "win32":
        take_away(WINDOWS_LACKS_TOO)
        sys.modules.update(dict.fromkeys(NO_MODULES_ON_WINDOWS))
        os.open = open_no_folder
        subprocess.Popen.kill = subprocess.Popen.terminate
        time.monotonic = lambda real=time.monotonic: (
            int(real() * WINDOWS_TICKS_PER_S) / WINDOWS_TICKS_PER_S
        )
    signal.Signals = enum.IntEnum(
        "Signals", {one.name: one for one in signal.Signals if hasattr(signal, one.name)}
    )
    sys.addaudithook(hide_linuxs_files)
    # Only hpcrun is told the system's name. Other packages would look for their Windows or macOS parts.
    real_platform = sys.platform
    sys.platform = platform
    importlib.import_module("hpcrun.system")
    sys.platform = real_platform


try:
    become(os.environ["LAPTOP"])
except Exception:  # Python would print it and go on, as Linux
    sys.excepthook(*sys.exc_info())
    os._exit(99)
