"""What speed.py times: `loads.py LOAD COUNT` prints a rate, or the seconds that each takes."""

import importlib
import json
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import hpcrun


def nothing(x):
    return x


def rate(count, work):
    began = time.perf_counter()
    work()
    return count / (time.perf_counter() - began)


def load_map(count):
    return rate(count, lambda: hpcrun.map(nothing, range(count)))


def load_naps(count):
    return rate(count, lambda: hpcrun.map(time.sleep, [0.1] * count))


class Counting:
    def __init__(self):
        self.left = int(sys.argv[2])

    def ask(self):
        self.left -= 1
        return self.left if self.left >= 0 else None

    def tell(self, candidate, result):
        pass


def load_drive(count):
    return rate(count, lambda: hpcrun.drive(Counting, nothing))


def load_executor(count, kind=None):
    with (kind or hpcrun.Executor)(2) as executor:
        return rate(count, lambda: list(executor.map(nothing, range(count))))


def load_standard(count):
    return load_executor(count, ProcessPoolExecutor)


def load_pool(count):
    import multiprocessing

    with multiprocessing.Pool(2) as pool:
        return rate(count, lambda: list(pool.imap_unordered(nothing, range(count))))


def load_optuna(count):
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = JournalStorage(JournalFileBackend(os.path.join(tempfile.mkdtemp(dir="."), "journal")))
    study = optuna.create_study(storage=storage, sampler=optuna.samplers.RandomSampler())
    return rate(
        count, lambda: study.optimize(lambda trial: trial.suggest_float("x", 0, 1), count, n_jobs=2)
    )


def load_recorded(count, wrap=None):
    import numpy.random  # noqa: F401 - a call costs more with its generator to look at

    function = (wrap or hpcrun.recorded)(nothing)
    return rate(count, lambda: [function(n) for n in range(count)])


def load_memory(count):
    import joblib

    return load_recorded(count, joblib.Memory(tempfile.mkdtemp(dir="."), verbose=0).cache)


def load_loop(count, wrap=None):
    def work():
        for _ in (wrap or hpcrun.loop)(range(count)):
            pass

    return 1e6 / rate(count, work)


def load_tqdm(count):
    from tqdm import tqdm

    return load_loop(count, tqdm)


def load_calls(count):
    return 1 / rate(count, lambda: [hpcrun.map(nothing, range(20)) for _ in range(count)])


def fit(seconds):
    time.sleep(seconds)
    return ESTIMATOR.__name__, GENERATION


def load_fits(count, kind=None, changes=False):
    """Seconds for each generation but the first."""
    global ESTIMATOR, GENERATION
    from sklearn.ensemble import RandomForestClassifier as ESTIMATOR

    GENERATION, times = 0, []
    mapping = kind(2).map if kind else hpcrun.map
    for _ in range(count):
        GENERATION += changes
        began = time.perf_counter()
        mapping(fit, [0.05] * 4)
        times.append(time.perf_counter() - began)
    return sum(times[1:]) / (count - 1)


def load_changing_fits(count):
    return load_fits(count, changes=True)


def load_pools_fits(count):
    import multiprocessing

    return load_fits(count, multiprocessing.Pool)


class BareForks:
    """The least that `local` must do at each call: fork a nursery, which forks the workers."""

    def __init__(self, workers):
        self.workers = workers

    def map(self, function, items):
        done, tell = os.pipe()
        if not os.fork():
            for number in range(self.workers):
                if not os.fork():
                    list(map(function, items[number :: self.workers]))
                    os.write(tell, b"x")
                    os._exit(0)
            for _ in range(self.workers):
                os.wait()
            os._exit(0)
        for _ in range(self.workers):
            os.read(done, 1)
        os.close(done)
        os.close(tell)


def load_bare_fits(count):
    return load_fits(count, BareForks)


def load_forks(count):
    return 1 / rate(count, lambda: [os.waitpid(os.fork() or os._exit(0), 0) for _ in range(count)])


def load_generations(count):
    def work():
        for first in range(hpcrun.restore(0), count, 1000):
            hpcrun.map(nothing, range(first, first + 1000))
            hpcrun.checkpoint(first + 1000)

    return rate(count, work)


def load_result(size):
    return len(hpcrun.map(lambda n: b"x" * n, [size])[0])


def load_checkpoint(size):
    hpcrun.checkpoint(state := hpcrun.restore(None) or b"x" * size)
    return len(state)


def large_state(library):
    """1 GiB, with every page in memory."""
    module = importlib.import_module(library)
    return {str(n): module.arange(1 << 23, dtype=module.float64) + n for n in range(16)}


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def load_saves(count):
    """Seconds for our saves and for `torch.save` in turn, and the MiB that ours and a load add."""
    import torch

    state = large_state(sys.argv[3])
    before = peak_mib()
    first, state = hpcrun.restore((0, state))
    if first:
        return peak_mib() - before
    hpcrun.checkpoint((1, state))  # the first also takes a fingerprint
    added = peak_mib() - before
    tensors = {name: torch.as_tensor(part) for name, part in state.items()}
    ours, theirs = [], []
    for _ in range(count):
        began = time.perf_counter()
        hpcrun.checkpoint((1, state))
        ours.append(time.perf_counter() - began)
        with tempfile.TemporaryFile(dir=".") as file:
            began = time.perf_counter()
            torch.save(tensors, file)
            file.flush()
            os.fsync(file.fileno())
            theirs.append(time.perf_counter() - began)
    return json.dumps([ours, theirs, added])


def load_dask(count):
    import distributed

    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=2, threads_per_worker=1, **where) as client:
        return rate(count, lambda: client.gather(client.map(nothing, range(count), pure=False)))


def load_ray(count):
    import ray

    ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    task = ray.remote(nothing)
    ray.get([task.remote(n) for n in range(20)])
    return rate(count, lambda: ray.get([task.remote(n) for n in range(count)]))


if __name__ == "__main__":
    print(globals()[f"load_{sys.argv[1]}"](int(sys.argv[2])))
