"""Submitting jobs, and learning how this one was submitted."""

import contextlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

import psutil

from hpcrun.model.errors import HpcrunError
from hpcrun.schedulers.base import Job, SchedulerError, Submission
from hpcrun.schedulers.slurm.commands import call

# A new job would inherit these, and pose as an array task or ask for the old job's memory and devices.
_OF_THE_JOB = re.compile(r"SLURM(?!_CONF$|_CLUSTERS$)|SRUN_|PMIX?_|HPCRUN_JOB_FOR$")
_OF_THE_NODE = {
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "TMPDIR",
    "HOSTNAME",
    "ENVIRONMENT",
}
_OPTIONS = {
    "JobName": "job-name",
    "Account": "account",
    "QOS": "qos",
    "Partition": "partition",
    "Reservation": "reservation",
    "TimeLimit": "time",
    "Features": "constraint",
    "Licenses": "licenses",
    "ReqNodeList": "nodelist",
    "ExcNodeList": "exclude",
    "MinMemoryNode": "mem",
    "MinMemoryCPU": "mem-per-cpu",
    "MailUser": "mail-user",
    "MailType": "mail-type",
}
_DEVICES = {"TresPerNode": "gres", "TresPerJob": "gpus", "TresPerTask": "gpus-per-task"}


def clean_environment(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    stale = _OF_THE_NODE if "SLURM_JOB_ID" in environment else ()
    return {name: value for name, value in environment.items() if not _OF_THE_JOB.match(name) and name not in stale}


def from_arguments(words: list[str]) -> tuple[Submission, bytes | None]:
    """Split `[SBATCH_OPTIONS] JOB_SCRIPT [ARGS]`. sbatch insists on `#!`, which tells the script from a value."""
    for at, word in enumerate(words):
        if word.partition("=")[0] == "--wrap":
            return Submission(None, words, [], os.getcwd(), None, clean_environment()), None
        if not word.startswith("-") and os.path.isfile(word):
            with open(word, "rb") as file:
                if file.read(2) == b"#!":
                    script, options, args = os.path.abspath(word), words[:at], words[at + 1 :]
                    return Submission(
                        script, options, args, os.getcwd(), None, clean_environment()
                    ), b"#!" + file.read()
    raise HpcrunError(
        f"There is no job script in `{' '.join(words)}`: it must be a file that begins with #!. "
        "Write: hpcrun submit DIR -- [SBATCH_OPTIONS] JOB_SCRIPT [ARGS]"
    )


def submit(submission: Submission, script: Path, tag: str) -> str:
    """Returns the job's id. After a `SchedulerError` that is not `certain`, the job may exist all the same."""
    options = [option for option in submission.options if option not in ("-Q", "--quiet", "-W", "--wait")]
    options += ["--parsable", f"--comment={tag}"]
    if submission.array_task is not None:
        options.append(f"--array={submission.array_task}")
    command = [str(script), *submission.args] if submission.script else []
    output = call("sbatch", *options, *command, environment=submission.environment, cwd=submission.cwd)
    if not (match := re.search(r"^(\d+)(;\S+)?$", output, re.MULTILINE)):
        raise SchedulerError(f"sbatch printed no job id: {output.strip()}", certain=False)
    return match[1]


def describe(job: Job) -> dict[str, str]:
    text = call("scontrol", "show", "job", job.id, timeout_s=10)
    fields: dict[str, str] = {}
    for line in map(str.strip, text.splitlines()):
        # These values may hold spaces, and each runs to the end of its line.
        free = re.search(r"(?:^| )(JobName|Command|WorkDir|StdOut|StdErr|Comment|SubmitLine)=(.*)", line)
        fields |= re.findall(r"(\S+?)=(\S*)", line[: free.start()] if free else line) + (
            [free.groups()] if free else []
        )
    return {name: value for name, value in fields.items() if value not in ("", "(null)", "N/A")}


def batch_script(job: Job) -> bytes:
    return os.fsencode(call("scontrol", "write", "batch_script", job.id, "-", timeout_s=10))


def from_description(fields: Mapping[str, str], job: Job, argv: list[str] = sys.argv) -> Submission:
    """Slurm keeps the resources that a job was given, but not the options that asked for them."""
    options = [f"--{option}={fields[name]}" for name, option in _OPTIONS.items() if name in fields]
    options = [option for option in options if option != "--mem=0"]  # which here means that none was asked for
    options += [f"--nodes={fields.get('NumNodes', 1)}", "--open-mode=append"]
    for variable, option in (("SLURM_CPUS_PER_TASK", "cpus-per-task"), ("SLURM_NTASKS", "ntasks")):
        if variable in os.environ:
            options.append(f"--{option}={os.environ[variable]}")
    for name, option in _DEVICES.items():
        wanted = [re.sub("^gres[:/]", "", part) for part in fields.get(name, "").split(",") if part.startswith("gres")]
        if value := ",".join(wanted).replace("=", ":"):
            options.append(f"--{option}={value if option == 'gres' else value.removeprefix('gpu:')}")
    options += ["--exclusive"] * (fields.get("OverSubscribe") == "NO") + ["--no-requeue"] * (fields["Requeue"] == "0")
    array, _, task = job.id.partition("_")
    for name, option in (("StdOut", "output"), ("StdErr", "error")):
        if name in fields:
            folder, file = os.path.split(fields[name])
            pattern = re.sub(rf"(?<!\d){array}(?!\d)", "%A" if task else "%j", file)
            options.append(f"--{option}={os.path.join(folder, pattern)}")
    script, args = _split_command(fields.get("Command", "wrap"), argv)
    return Submission(script, options, args, fields["WorkDir"], task or None, clean_environment())


def _split_command(command: str, argv: list[str]) -> tuple[str, list[str]]:
    """Slurm drops the quoting. An argument with spaces is recognised if it reached us whole."""
    words = command.split(" ")
    length = next((n for n in range(len(words), 1, -1) if os.path.isfile(" ".join(words[:n]))), 1)
    script, words = " ".join(words[:length]), words[length:]
    args = []
    while words:
        length = next((n for n in range(len(words), 1, -1) if any(" ".join(words[:n]) in a for a in argv)), 1)
        args.append(" ".join(words[:length]))
        words = words[length:]
    return script, args


def is_behind_a_shell() -> bool:
    """Whether the job script started this process without `exec`, and has no trap that could pass signals on."""
    with contextlib.suppress(psutil.Error, OSError):
        for parent in psutil.Process().parents():
            if spooled := [word for word in parent.cmdline() if word.endswith("/slurm_script")]:
                return not re.search(r"^\s*trap\b", Path(spooled[0]).read_text(), re.MULTILINE)
    return False


def misses_warning(script: bytes) -> bool:
    asked = re.search(rb"^#SBATCH\b.*--signal[= ]\s*(\S+)", script, re.MULTILINE)
    return bool(asked and b"B:" not in asked[1].upper())
