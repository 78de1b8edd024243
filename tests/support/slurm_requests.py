"""Ways to ask Slurm for resources, and the record of what each version makes of them."""

import json
import os

from support.lab import ROOT

RECORDS = ROOT / "tests" / "schedulers" / "slurm_outputs"

# The script's #SBATCH options, those on the command line, and the script's arguments.
WAYS = {
    "nothing": ("", "", ""),
    "memory with a fraction": ("", "--mem=64000", ""),
    "memory in the script": ("--mem=1500", "", ""),
    "memory overridden": ("--mem=2G", "--mem=3500M", ""),
    "all memory": ("--mem=1G", "--mem=0", ""),
    "memory for each cpu": ("-c 3", "--mem-per-cpu=2560", ""),
    "memory for each gpu": ("", "--gpus=1 --mem-per-gpu=1500", ""),
    "gres": ("", "--gres=gpu:fake:2", ""),
    "gpus for each node": ("", "--gpus-per-node=2", ""),
    "gpus for each node in the script": ("--gpus-per-node=fake:1", "", ""),
    "gpus for each task": ("-n 2", "--gpus-per-task=1 -c2", ""),
    "cpus for each gpu": ("--gres=gpu:1", "--cpus-per-gpu=3", ""),
    "tasks for each gpu": ("", "-G1 --ntasks-per-gpu=2", ""),
    "tasks": ("", "-n 5 -N1", ""),
    "tasks for each node": ("--nodes=2", "--ntasks-per-node=3", ""),
    "a range of nodes": ("-N 2-3 -p main,low", "", ""),
    "cpus and time overridden": ("-c 8 -t 4:00:00", "--time=7 --cpus-per-task=3", ""),
    "exclusive": ("", "--exclusive -p main", ""),
    "features and a name": ("", "-C 'fast&wide' -J 'my job' --tmp=0 --mincpus=2", ""),
    "output": ("-o %x-%j.log", "-e 'errors of %j'", ""),
    "an array": ("--array=3", "-c 2", ""),
    "arguments with spaces": ("", "", "'a b' c"),
    "an empty argument, and a dependency": ("", "--dependency=singleton --begin=now", "'' --x=1"),
    "heterogeneous": ("-c 2\n#SBATCH hetjob\n#SBATCH -c 3", "", ""),
}


def record(version, name, facts):
    """With RECORD_SLURM set, a test on the test bed keeps what Slurm said, for the tests that run without it."""
    if os.environ.get("RECORD_SLURM"):
        (folder := RECORDS / version).mkdir(parents=True, exist_ok=True)
        text = json.dumps(facts, indent=1) + "\n"
        (folder / f"{name.replace(',', '').replace(' ', '_')}.json").write_text(text)


def recorded(version, name):
    return json.loads(
        (RECORDS / version / f"{name.replace(',', '').replace(' ', '_')}.json").read_text()
    )
