"""How the job that we run in was submitted: what the user gave where that is kept, and else what Slurm shows."""

import contextlib
import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence

from hpcrun.schedulers.base import Environment, Job, SchedulerError, Submission, array_of, task_of
from hpcrun.schedulers.slurm import arguments, description, options
from hpcrun.schedulers.slurm.commands import call
from hpcrun.schedulers.slurm.description import Fields
from hpcrun.schedulers.slurm.sbatch import clean_environment

_ACCOUNTING_LAG_S = 7.0  # the controller may tell the database of new jobs only every five seconds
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
    return os.fsencode(call("scontrol", "write", "batch_script", job.id, "-", environment=environment, timeout_s=10))


def accounted_submit_line(job: Job, environment: Environment) -> str | None:
    """For a Slurm before 25.11, which shows it nowhere else."""
    command = "sacct", "-n", "-X", "-P", "-j", job.id, "-o", "SubmitLine"
    end = time.monotonic() + _ACCOUNTING_LAG_S
    with contextlib.suppress(SchedulerError):
        while not (text := call(*command, environment=environment, timeout_s=10)) and time.monotonic() < end:
            time.sleep(1)
        return text.partition("\n")[0] or None
    return None


def recover(
    job: Job, fields: Fields, script: bytes, environment: Environment, argv: Sequence[str], shell: list[str] | None
) -> Submission:
    """`argv` is hpcrun's own, and `shell` what `arguments.of_batch_shell` gave."""
    path, words = _split_command(fields.get("Command", "wrap"))
    in_script, lost = options.of_script(script), ""
    if from_line := options.split_submit_line(fields.get("SubmitLine", ""), path):
        given, words = from_line
    elif "HetJobId" in fields:
        given, lost = [], "" if "hetjob" in in_script else "Slurm does not show how its parts were asked for"
    else:
        given = list(_rebuilt(job, fields, options.values(in_script), environment))
    may_hide_arguments = not (from_line or words) and "Command" in fields
    seen = list(environment.values())
    args = shell[1:] if shell else arguments.recover(script, None if may_hide_arguments else words, argv, seen)
    if args is None and may_hide_arguments and "ReqTRES" not in fields:  # that came with 23.02 too
        args = []
    if args is None:
        lost = "Slurm does not show exactly which arguments its script was given"
    doubts = [
        f"its script sets {name} from its earlier value, and would do so once more"
        for name in _redefined(script, environment)
    ]
    if args and not shell and arguments.are_guessed(script, args, argv, seen):
        doubts.append(f"Slurm shows its arguments without quotes, and they are taken to be: {shlex.join(args)}")
    given, secrets = options.without_secrets(given)
    submitted_in = environment.get("SLURM_SUBMIT_DIR", fields["WorkDir"])
    ours = ["--open-mode=append"] + [f"--chdir={fields['WorkDir']}"] * (submitted_in != fields["WorkDir"])
    return Submission(
        script=path,
        options=options.with_more(given, ours),
        args=args or [],
        cwd=fields["WorkDir"],
        array_task=task_of(job.id),
        environment=clean_environment(environment) | secrets,
        submitted_in=submitted_in,
        cluster=environment.get("SLURM_CLUSTER_NAME", "") if "clusters" in options.values(in_script + given) else "",
        request=description.request(fields),
        lost=lost,
        doubts=doubts,
    )


def _redefined(script: bytes, environment: Environment) -> list[str]:
    """A new job gets the environment as the script has left it. Adding to a path twice, or a default, does no harm."""
    found = re.findall(r"^\s*(?:export +)?(\w+)=(\S+)", os.fsdecode(script), re.MULTILINE)
    from_itself = (
        name for name, value in found if ":" not in value and re.search(rf"\$(\{{|\(\()?{name}\b(?![-=])", value)
    )
    return sorted(set(from_itself) & environment.keys())


def _split_command(command: str) -> tuple[str, list[str]]:
    words = command.split(" ")
    length = next((n for n in range(len(words), 1, -1) if os.path.isfile(" ".join(words[:n]))), 1)
    return " ".join(words[:length]), words[length:]


def _rebuilt(job: Job, fields: Fields, in_script: dict[str, str], environment: Environment) -> Iterator[str]:
    """The command line may have overridden any of the script's lines, so all that Slurm shows is asked for again."""
    wanted = {option: fields[name] for name, option in _AS_SHOWN.items() if name in fields}
    wanted |= {option: environment[name] for name, option in _FROM_VARIABLES.items() if name in environment}
    wanted |= _choices(job, fields, in_script) | _cpus(fields, environment) | _devices(fields, in_script, environment)
    if "ntasks-per-gpu" in wanted and wanted.keys() & {"gpus", "gres", "gpus-per-node"}:
        wanted.pop("ntasks", None)  # it follows from those
    wanted |= {
        o: str(description.megabytes(fields[name])) for name, o in _SIZES.items() if fields.get(name, "0") != "0"
    }
    # No memory at all is all of a node's, unless it goes by the GPUs, which may be the site's default.
    has_gpus = wanted.keys() & {"gres", "gpus-per-node", *_GPUS.values()}
    is_whole = not has_gpus or description.exclusive(fields) == "node"
    if fields.get("MinMemoryNode") == "0" and "mem-per-gpu" not in wanted and is_whole:
        wanted["mem"] = "0"
    yield from (f"--{option}={value}" for option, value in wanted.items())
    if how := description.exclusive(fields):
        yield "--exclusive" if how == "node" else f"--exclusive={how}"
    if fields.get("OverSubscribe") == "YES":
        yield "--oversubscribe"
    if fields.get("Contiguous") == "1":
        yield "--contiguous"
    yield "--no-requeue" if fields.get("Requeue") == "0" else "--requeue"


def _choices(job: Job, fields: Fields, in_script: dict[str, str]) -> dict[str, str]:
    """Slurm shows what it has made of a list, a range or a pattern. The script's own line stands if it fits that."""
    wanted, nodes = {}, fields.get("NumNodes", "1").partition("-")[0]
    if "Partition" in fields and fields["Partition"] not in in_script.get("partition", "").split(","):
        wanted["partition"] = fields["Partition"]
    span = re.fullmatch(r"(\d+)-(\d+)", in_script.get("nodes", ""))
    if not (span and int(span[1]) <= int(nodes) <= int(span[2])):
        wanted["nodes"] = nodes
    if "TimeLimit" in fields and "time-min" not in in_script:
        wanted["time"] = fields["TimeLimit"]
    for name, option in (("StdOut", "output"), ("StdErr", "error")):
        pattern = ".*".join(map(re.escape, re.split(r"%\d*\w", in_script.get(option, "\0").removeprefix("./"))))
        if name in fields and not re.search(f"{pattern}$", fields[name]):
            folder, file = os.path.split(fields[name])
            file = re.sub(rf"(?<!\d){array_of(job.id)}(?!\d)", "%A" if task_of(job.id) else "%j", file)
            wanted[option] = os.path.join(folder, file)
    if fields.get("StdErr") == fields.get("StdOut") and "error" not in in_script:
        wanted.pop("error", None)
    return wanted


def _cpus(fields: Fields, environment: Environment) -> dict[str, str]:
    wanted, each = {}, int(fields.get("CPUs/Task", 1))
    if "CpusPerTres" not in fields and (each > 1 or "SLURM_CPUS_PER_TASK" in environment):
        wanted["cpus-per-task"] = str(each)
    if int(fields.get("MinCPUsNode", 1)) > each * int(environment.get("SLURM_NTASKS_PER_NODE", 1)):
        wanted["mincpus"] = fields["MinCPUsNode"]
    return wanted


def _devices(fields: Fields, in_script: dict[str, str], environment: Environment) -> dict[str, str]:
    def gpus(listed: list[str]) -> str:
        return ",".join(device.removeprefix("gpu:") for device in listed if device.startswith("gpu:"))

    wanted = {option: gpus(description.devices(fields, name)) for name, option in _GPUS.items()}
    per_node = description.devices(fields, "TresPerNode")
    # Both options are shown alike, and Slurm refuses a job that has both.
    if "SLURM_GPUS_PER_NODE" in environment or "gpus-per-node" in in_script:
        wanted["gpus-per-node"], per_node = gpus(per_node), [one for one in per_node if not one.startswith("gpu:")]
    wanted["gres"] = ",".join(per_node)
    return {option: value for option, value in wanted.items() if value}
