"""Works out how the job that we run in was submitted.

Uses what the user typed where Slurm keeps that, and else what Slurm shows of the job.
"""

import contextlib
import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence

from hpcrun.schedulers.base import Environment, Job, SchedulerError, Submission, array_of, task_of
from hpcrun.schedulers.slurm import arguments, description, options
from hpcrun.schedulers.slurm.commands import quick_call
from hpcrun.schedulers.slurm.description import Fields
from hpcrun.schedulers.slurm.sbatch import clean_environment

_ACCOUNTING_LAG_S = 7.0  # the controller may tell the database of new jobs only every five seconds
# These three tables give the sbatch option for a field of `scontrol show job`.
_AS_SHOWN = {
    "JobName": "job-name",
    "Account": "account",
    "QOS": "qos",
    "Reservation": "reservation",
    "Features": "constraint",
    "Licenses": "licenses",
    "ReqNodeList": "nodelist",
    "ExcNodeList": "exclude",
    "NtasksPerTRES": "ntasks-per-gpu",
    "TimeMin": "time-min",
    "MailUser": "mail-user",
    "MailType": "mail-type",
}
_SIZES = {"MinMemoryNode": "mem", "MinMemoryCPU": "mem-per-cpu", "MinTmpDiskNode": "tmp"}
_GPUS = {
    "TresPerJob": "gpus",
    "TresPerTask": "gpus-per-task",
    "TresPerSocket": "gpus-per-socket",
    "CpusPerTres": "cpus-per-gpu",
    "MemPerTres": "mem-per-gpu",
}
# sbatch sets each of these only if its option was given.
_FROM_VARIABLES = {
    "SLURM_NTASKS": "ntasks",
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node",
    "SLURM_NTASKS_PER_CORE": "ntasks-per-core",
    "SLURM_THREADS_PER_CORE": "threads-per-core",
    "SLURM_EXPORT_ENV": "export",
}


def batch_script(job: Job, environment: Environment) -> bytes:
    text = quick_call("scontrol", "write", "batch_script", job.id, "-", environment=environment)
    return os.fsencode(text)


def accounted_submit_line(job: Job, environment: Environment) -> str | None:
    """The sbatch command as the accounts have it. Before 25.11, Slurm shows it nowhere else."""
    command = "sacct", "-n", "-X", "-P", "-j", job.id, "-o", "SubmitLine"
    end = time.monotonic() + _ACCOUNTING_LAG_S
    with contextlib.suppress(SchedulerError):
        while True:
            text = quick_call(*command, environment=environment)
            if text or time.monotonic() >= end:
                return text.partition("\n")[0] or None
            time.sleep(1)
    return None


def recover(
    job: Job,
    fields: Fields,
    script: bytes,
    environment: Environment,
    argv: Sequence[str],
    shell: list[str] | None,
) -> Submission:
    """How to submit the job again.

    `argv` is hpcrun's own command line. `shell` is that of the shell which runs the job's script,
    from the script's path on, or None if there is no such shell any more.
    """
    path, words = _split_command(fields.get("Command", "wrap"))  # a job of --wrap shows none
    in_script = options.of_script(script)
    obstacles = []  # why the job cannot be submitted again
    from_line = options.split_submit_line(fields.get("SubmitLine", ""), path)
    if from_line:
        given, words = from_line
    elif "HetJobId" in fields:
        given = []
        if "hetjob" not in in_script:
            obstacles.append("Slurm does not show how its parts were asked for")
    else:
        given = list(_rebuilt(job, fields, options.values(in_script), environment))

    doubts = [
        f"its script sets {name} from its earlier value, and would do so once more"
        for name in _redefined(script, environment)
    ]
    if shell:
        args: list[str] | None = shell[1:]
    else:
        are_shown = bool(from_line or words) or "Command" not in fields
        # An argument with spaces can be recognised if the script has exported it whole.
        exported = list(environment.values())
        args = _scripts_arguments(script, words if are_shown else None, fields, argv, exported)
        if args and arguments.are_guessed(script, args, argv, exported):
            doubts.append(
                "Slurm shows its arguments without quotes, and they are taken to be: "
                + shlex.join(args)
            )
    if args is None:
        obstacles.append("Slurm does not show exactly which arguments its script was given")

    given, secrets = options.without_secrets(given)
    submitted_in = environment.get("SLURM_SUBMIT_DIR", fields["WorkDir"])
    ours = ["--open-mode=append"]
    if submitted_in != fields["WorkDir"]:
        ours.append(f"--chdir={fields['WorkDir']}")
    names_a_cluster = "clusters" in options.values(in_script + given)
    return Submission(
        script=path,
        options=options.with_more(given, ours),
        args=args or [],
        cwd=fields["WorkDir"],
        array_task=task_of(job.id),
        environment=clean_environment(environment) | secrets,
        submitted_in=submitted_in,
        cluster=environment.get("SLURM_CLUSTER_NAME", "") if names_a_cluster else "",
        request=description.request(fields),
        lost="; ".join(obstacles),
        doubts=doubts,
    )


def _scripts_arguments(
    script: bytes, shown: list[str] | None, fields: Fields, argv: Sequence[str], exported: list[str]
) -> list[str] | None:
    """The job script's arguments, or None if there is no telling.

    `shown` holds the words that Slurm shows of them, or is None if it shows none.
    """
    args = arguments.recover(script, shown, argv, exported)
    # Slurm hides arguments only from 23.02 on, which is also the first to show ReqTRES. So without
    # that field, a job that shows no arguments had none.
    if args is None and shown is None and "ReqTRES" not in fields:
        return []
    return args


def _redefined(script: bytes, environment: Environment) -> list[str]:
    """The variables that the script sets from their own earlier values.

    A new job gets the environment as the script has left it, so the script would change these a
    second time. That does no harm to a list of paths, or to a default such as `${NAME:-1}`.
    """
    assignments = re.findall(r"^[ \t]*(?:export +)?(\w+)=(\S+)", os.fsdecode(script), re.MULTILINE)
    names = set()
    for name, value in assignments:
        # This finds `$N`, `${N}` and `$((N + 1))`.
        uses_itself = re.search(rf"\$(\{{|\(\()?{name}\b(?![-=])", value)
        if uses_itself and ":" not in value and name in environment:
            names.add(name)
    return sorted(names)


def _split_command(command: str) -> tuple[str, list[str]]:
    """The script's path, which may hold spaces, and the words after it."""
    words = command.split(" ")
    length = len(words)
    while length > 1 and not os.path.isfile(" ".join(words[:length])):
        length -= 1
    return " ".join(words[:length]), words[length:]


def _rebuilt(
    job: Job, fields: Fields, in_script: dict[str, str], environment: Environment
) -> Iterator[str]:
    """Options that ask for all that Slurm shows of the job.

    The script's own lines do not suffice, since the command line may have overridden any of them.
    """
    wanted = {option: fields[name] for name, option in _AS_SHOWN.items() if name in fields}
    for name, option in _FROM_VARIABLES.items():
        if name in environment:
            wanted[option] = environment[name]
    wanted |= _choices(fields, in_script)
    wanted |= _log_files(job, fields, in_script)
    wanted |= _cpus(fields, environment)
    wanted |= _devices(fields, in_script, environment)
    if "ntasks-per-gpu" in wanted and wanted.keys() & {"gpus", "gres", "gpus-per-node"}:
        wanted.pop("ntasks", None)  # the number of tasks follows from that of the GPUs
    wanted |= _sizes(fields, wanted)
    yield from (f"--{option}={value}" for option, value in wanted.items())

    if how := description.exclusive(fields):
        yield "--exclusive" if how == "node" else f"--exclusive={how}"
    if fields.get("OverSubscribe") == "YES":
        yield "--oversubscribe"
    if fields.get("Contiguous") == "1":
        yield "--contiguous"
    yield "--no-requeue" if fields.get("Requeue") == "0" else "--requeue"


def _choices(fields: Fields, in_script: dict[str, str]) -> dict[str, str]:
    """The partition, nodes and time, where the script's own lines do not explain them.

    A script may give a list or a range of these, and Slurm shows only what it has chosen.
    """
    wanted = {}
    partitions = in_script.get("partition", "").split(",")
    if "Partition" in fields and fields["Partition"] not in partitions:
        wanted["partition"] = fields["Partition"]
    nodes = fields.get("NumNodes", "1").partition("-")[0]
    if not _is_in_range(int(nodes), in_script.get("nodes", "")):
        wanted["nodes"] = nodes
    if "TimeLimit" in fields and "time-min" not in in_script:
        wanted["time"] = fields["TimeLimit"]
    return wanted


def _is_in_range(number: int, text: str) -> bool:
    found = re.fullmatch(r"(\d+)-(\d+)", text)
    if not found:
        return False
    least, most = map(int, found.groups())
    return least <= number <= most


def _log_files(job: Job, fields: Fields, in_script: dict[str, str]) -> dict[str, str]:
    """The job's log files, where the patterns in the script's own lines do not explain them."""
    wanted = {}
    id_pattern = "%A" if task_of(job.id) else "%j"
    for name, option in (("StdOut", "output"), ("StdErr", "error")):
        if name not in fields:
            continue
        if option in in_script:
            fixed_parts = re.split(r"%\d*\w", in_script[option].removeprefix("./"))
            # Slurm shows an absolute path, so the empty part lets any folder come first.
            if arguments.consists_of(fields[name], ["", *fixed_parts]):
                continue
        folder, file = os.path.split(fields[name])
        file = re.sub(rf"(?<!\d){array_of(job.id)}(?!\d)", id_pattern, file)
        wanted[option] = os.path.join(folder, file)
    if fields.get("StdErr") == fields.get("StdOut") and "error" not in in_script:
        wanted.pop("error", None)
    return wanted


def _sizes(fields: Fields, other_options: dict[str, str]) -> dict[str, str]:
    """The options for memory and disk."""
    wanted = {}
    for name, option in _SIZES.items():
        if fields.get(name, "0") != "0":
            wanted[option] = str(description.megabytes(fields[name]))
    # MinMemoryNode=0 means all of a node's memory, or a default for each GPU that Slurm does not
    # show. So --mem=0 is right only for a job that has no GPUs, or has its nodes to itself.
    has_gpus = other_options.keys() & {"gres", "gpus-per-node", *_GPUS.values()}
    has_whole_node = not has_gpus or description.exclusive(fields) == "node"
    if fields.get("MinMemoryNode") == "0" and "mem-per-gpu" not in other_options and has_whole_node:
        wanted["mem"] = "0"
    return wanted


def _cpus(fields: Fields, environment: Environment) -> dict[str, str]:
    """The options for the CPUs of each task and of each node."""
    wanted = {}
    per_task = int(fields.get("CPUs/Task", 1))
    if "CpusPerTres" not in fields and (per_task > 1 or "SLURM_CPUS_PER_TASK" in environment):
        wanted["cpus-per-task"] = str(per_task)
    tasks_per_node = int(environment.get("SLURM_NTASKS_PER_NODE", 1))
    if int(fields.get("MinCPUsNode", 1)) > per_task * tasks_per_node:
        wanted["mincpus"] = fields["MinCPUsNode"]
    return wanted


def _devices(fields: Fields, in_script: dict[str, str], environment: Environment) -> dict[str, str]:
    """The options for GPUs and other generic resources."""
    wanted = {}
    for name, option in _GPUS.items():
        wanted[option] = _gpus_among(description.devices(fields, name))
    per_node = description.devices(fields, "TresPerNode")
    # Slurm shows --gpus-per-node and --gres=gpu alike, and refuses a job that has both.
    if "SLURM_GPUS_PER_NODE" in environment or "gpus-per-node" in in_script:
        wanted["gpus-per-node"] = _gpus_among(per_node)
        per_node = [device for device in per_node if not device.startswith("gpu:")]
    wanted["gres"] = ",".join(per_node)
    return {option: value for option, value in wanted.items() if value}


def _gpus_among(devices: list[str]) -> str:
    """The GPUs among `devices`, as `--gpus` spells them: `gpu:a100:2` gives `a100:2`."""
    gpus = [device for device in devices if device.startswith("gpu:")]
    return ",".join(gpu.removeprefix("gpu:") for gpu in gpus)
