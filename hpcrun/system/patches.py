"""Every place at which hpcrun replaces a part of other people's code, with the reason.

A patch is applied by `Patch.apply` and in no other way, which a test checks. Each is applied as
late as it can be: a library's only when the script imports that library, and those of `--adopt`
only with that option. Under plain Python hpcrun patches nothing.

A hook that its owner offers to everyone is not a patch. hpcrun uses `sys.meta_path`,
`sys.addaudithook`, `os.register_at_fork`, `copyreg.dispatch_table` and joblib's
`register_parallel_backend`.
"""

from typing import NamedTuple


class Patch(NamedTuple):
    target: str  # the full name of what is replaced
    reason: str

    @property
    def attribute(self) -> str:
        return self.target.rpartition(".")[2]

    def apply(self, owner: object, replacement: object) -> None:
        """Replace the target in `owner`, which is the module, class or instance that holds it."""
        setattr(owner, self.attribute, replacement)


# These are applied before the script starts, because `from time import sleep` keeps what it finds.

RANDOM_SEED_METHOD = Patch(
    "random.Random.seed",
    "A generator that is made without a seed must get one from the run's seed.",
)
RANDOM_SEED_FUNCTION = Patch(
    "random.seed",
    "It is a bound method of the global generator, and so would go on calling the original.",
)
UUID4 = Patch(
    "uuid.uuid4",
    "Ids that the script puts into its candidates must be the same in a replay.",
)
SET_SIGNAL_HANDLER = Patch(
    "signal.signal",
    "The user's handlers are wrapped, to notice when one runs and to keep it out of a message.",
)
GET_SIGNAL_HANDLER = Patch(
    "signal.getsignal",
    "The script must get back the handler that it has set, and not the wrapper.",
)
SLEEP = Patch(
    "time.sleep",
    "Callbacks of futures run while the script sleeps, and a replay skips the pauses of a poll.",
)
WAIT = Patch(
    "concurrent.futures.wait",
    "The original waits for another thread to settle the futures, and hpcrun's have none.",
)
AS_COMPLETED = Patch(
    "concurrent.futures.as_completed",
    "The original waits for another thread to settle the futures, and hpcrun's have none.",
)
FUTURE_INIT = Patch(
    "concurrent.futures.Future.__init__",
    "Each future gets a serial number, by which a replay recognises one that is not hpcrun's.",
)

# These are applied when a loop goes on from a checkpoint, from Python 3.14 on.

DEEPCOPY_ATOMIC_TYPES = Patch(
    "copy._atomic_types",
    "`deepcopy` returns a function without a look at its memo, which names the live one.",
)
DEEPCOPY_DISPATCH = Patch(
    "copy._deepcopy_dispatch",
    "A function that is not in the memo must still be returned as it is.",
)

# These are applied when the script opens its first pool or executor.

CONDITION_WAIT = Patch(
    "threading.Condition.wait",
    "Callbacks run while the script waits on a queue or an event, which they may feed.",
)
THREAD_JOIN = Patch(
    "threading.Thread.join",
    "Futures settle while the script waits for a thread, which may wait for them.",
)

# These are applied when the script imports a library that hpcrun knows.

EXEC_MODULE = Patch(
    "importlib.abc.Loader.exec_module",
    "Python has no hook for the end of an import. Only the library's own loader is patched.",
)
NUMPY_RANDBITS = Patch(
    "numpy.random.bit_generator.randbits",
    "A generator that is made without a seed must get one from the run's seed.",
)
JOBLIB_SUBMIT = Patch(
    "joblib._parallel_backends.LokyBackend.submit",
    "A task that joblib's own workers run, as inside an evaluation, must be seeded too.",
)
JOBLIB_APPLY_ASYNC = Patch(
    "joblib._parallel_backends.LokyBackend.apply_async",
    "It is the name of `submit` before joblib 1.5.",
)
PYGAD_STATE = Patch(
    "pygad.utils.parallel.FitnessEvaluation.__getstate__",
    "Each task gets the search as bytes, which must not hold the time at which it began.",
)
DEAP_SET = Patch(
    "deap.gp.set",
    "Typed crossover draws from a set of classes, whose order follows their addresses.",
)
LIGHTNING_HAS_HANDLER = Patch(
    "lightning.Trainer._signal_connector._has_already_handler",
    "Lightning would take hpcrun's handler for the user's, and leave out its own save under Slurm.",
)
MLFLOW_CREATE_RUN = Patch(
    "mlflow.MlflowClient.create_run",
    "A resume must go on in the run that an earlier attempt has begun.",
)
TENSORBOARD_ADD_EVENT = Patch(
    "tensorboard.summary.writer.event_file_writer.EventFileWriter.add_event",
    "A resume repeats the steps since the last checkpoint, which must show only once.",
)
SUMMARY_WRITER_INIT = Patch(
    "torch.utils.tensorboard.SummaryWriter.__init__",
    "Its folder is named by the time, and must be the same in every attempt.",
)

# These are applied in a forked process, if it has inherited an executor of loky's.

LOKY_EXECUTOR = Patch(
    "loky.reusable_executor._executor",
    "The inherited executor has lost its threads, so loky must make a new one.",
)
LOKY_EXECUTOR_LOCK = Patch(
    "loky.reusable_executor._executor_lock",
    "A thread that the fork has lost may have held the inherited lock.",
)
LOKY_SUBMIT = Patch(
    "loky.reusable_executor._ReusablePoolExecutor.submit",
    "Code may still hold the inherited executor, which restarts when it is used.",
)

# These are applied with --adopt. A library's patches wait until the script imports that library.

SIMPLE_QUEUE = Patch(
    "queue.SimpleQueue",
    "Callbacks run while the script waits on one, which they may feed.",
)
POOL_NEW = Patch(
    "multiprocessing.pool.Pool.__new__",
    "The script gets hpcrun's pool, by whichever name or context. Likewise in multiprocess.",
)
PROCESS_POOL_EXECUTOR_NEW = Patch(
    "concurrent.futures.ProcessPoolExecutor.__new__",
    "The script gets hpcrun's executor, by whichever name it asks for one.",
)
OPTUNA_OPTIMIZE = Patch(
    "optuna.Study.optimize",
    "Each trial runs as an evaluation.",
)
OPTUNA_GET_STORAGE = Patch(
    "optuna.storages.get_storage",
    "A database cannot be rewound for a replay, so the script works on a copy in memory.",
)
OPTUNA_STUDY_GETSTATE = Patch(
    "optuna.Study.__getstate__",
    "A pickled study must name its database and not the copy, so that it loads anywhere.",
)
HYDRA_MULTIRUN = Patch(
    "hydra._internal.hydra.Hydra.multirun",
    "Each job of the default launcher is a recorded call.",
)
HYDRA_CLOCK = Patch(
    "hydra.core.utils.datetime",
    "A multirun's folder is named by the time, and must be the same in every attempt.",
)
DASK_CLIENT_METHODS = {
    name: Patch(f"distributed.Client.{name}", reason)
    for names, reason in [
        ("submit map scatter", "Each task of a local cluster runs as an evaluation."),
        ("gather cancel close", "The real client knows nothing of those tasks."),
        ("register_plugin register_worker_plugin", "hpcrun's workers need the plugin too."),
        ("run upload_file get", "That work is the real cluster's, which a warning says."),
    ]
    for name in names.split()
}
DASK_WAIT = Patch("distributed.wait", "The original knows only the real client's futures.")
DASK_AS_COMPLETED = Patch(
    "distributed.as_completed", "The original knows only the real client's futures."
)
TRANSFORMERS_TRAIN = Patch("transformers.Trainer.train", "It gets a callback, and a checkpoint.")
LIGHTNING_FIT = Patch("lightning.Trainer.fit", "It gets a callback, and a checkpoint.")
KERAS_FIT = Patch("keras.Model.fit", "It gets a callback, and the epoch to go on from.")

# These are applied to the one trainer that is at work under --adopt.

TRANSFORMERS_AFTER_STEP = Patch(
    "transformers.Trainer._maybe_log_save_evaluate",
    "No callback comes after a step's own logs and evaluation, which a checkpoint must hold.",
)
TRANSFORMERS_OUTPUT_DIR = Patch(
    "transformers.Trainer._get_output_dir",
    "hpcrun's checkpoints must not go among the user's, where they would push older ones out.",
)
TRANSFORMERS_FETCH = Patch(
    "transformers.Trainer.get_batch_samples",
    "A resume must know the generators' states before the last fetches, and no callback sees them.",
)
TRANSFORMERS_SKIP = Patch(
    "transformers.trainer.skip_first_batches",
    "The last batches that are done must be fetched again, and so not be skipped.",
)
TRANSFORMERS_LOAD_GENERATORS = Patch(
    "transformers.Trainer._load_rng_state",
    "It comes after a resume's first fetch, and would take back what that has drawn.",
)
KERAS_DATA_ADAPTER = Patch(
    "keras.src.trainers.data_adapters.get_data_adapter",
    "No callback can reach the adapter, which must be told of the epochs that are done.",
)
LIGHTNING_BATCH_END = Patch(
    "lightning.Trainer._logger_connector.on_batch_end",
    "No callback comes after the module's own `on_train_batch_end`, which a checkpoint must hold.",
)
LIGHTNING_SIGNALS = Patch(
    "lightning.Trainer._signal_connector.register_signal_handlers",
    "Lightning's handlers would end the training before the step at which it can save.",
)

# These are applied to the one study that is being optimized under --adopt.

OPTUNA_ASK = Patch(
    "optuna.Study.ask",
    "Optuna's own loop does the telling, logging and callbacks for a trial that a worker has run.",
)
OPTUNA_STOP = Patch(
    "optuna.Study.stop",
    "An objective runs in a worker, and must stop the script's study, not the worker's copy.",
)
