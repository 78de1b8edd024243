"""Lightning's `Trainer.fit`.

Its checkpoints hold no random generator, and after a resume it takes an epoch's first batches again
in place of those that are left. So the epoch's order is drawn anew here, from the generators as
they were at its start, and the batches that are done are dropped.
"""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpcrun.adopt.trainers import training
from hpcrun.system import patches

_FILE = "last.ckpt"
_OTHER_ORDER = (
    "Trainer.fit has gone on inside an epoch whose batches now come in another order, or with "
    "other draws. So its answer is another. A loader with persistent_workers=True is one cause."
)


def adopt() -> None:
    """Patch `Trainer.fit` in each of Lightning's two packages that has been imported.

    Lightning has two names, under each of which it is a package of its own.
    """
    for name in ("lightning.pytorch", "pytorch_lightning"):
        module = sys.modules.get(f"{name}.trainer.trainer")
        if hasattr(module, "Trainer") and not hasattr(module.Trainer.fit, "is_hpcruns"):  # type: ignore[union-attr]
            _adopt(module.Trainer, name)  # type: ignore[union-attr]


def _adopt(trainer_class: Any, package: str) -> None:
    original = trainer_class.fit
    signature = inspect.signature(original)

    @functools.wraps(original)
    def fit(*args: Any, **more: Any) -> Any:
        given = signature.bind(*args, **more).arguments
        trainer, model = given["self"], given["model"]
        settings = {**getattr(model, "hparams", {}), "model": type(model).__qualname__}
        ours = training.begin("Trainer.fit", trainer.world_size, settings)
        # The stage is opened in any case, so that later ones keep their numbers.
        if ours is None or given.get("ckpt_path") or trainer.ckpt_path or trainer.fast_dev_run:
            return original(*args, **more)
        if ours.state:
            given["ckpt_path"] = str(ours.restored_files() / _FILE)
            if "weights_only" in signature.parameters:
                given["weights_only"] = False  # the run's own pickles are trusted
            warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before")
        callback = _callback_class(package)(ours)
        trainer.callbacks.append(callback)
        patches.LIGHTNING_SIGNALS.apply(trainer._signal_connector, lambda: None)
        end_batch = trainer._logger_connector.on_batch_end

        def offer_and_end_batch() -> None:
            callback.offer_after_batch()
            end_batch()

        patches.LIGHTNING_BATCH_END.apply(trainer._logger_connector, offer_and_end_batch)
        try:
            return original(**given)
        finally:
            del trainer._logger_connector.on_batch_end
            del trainer._signal_connector.register_signal_handlers
            trainer.callbacks.remove(callback)
            if ours.state:
                trainer.ckpt_path = None
                trainer._checkpoint_connector._user_managed = False
            ours.close()

    fit.is_hpcruns = True  # type: ignore[attr-defined]
    patches.LIGHTNING_FIT.apply(trainer_class, fit)


@functools.cache
def _callback_class(package: str) -> Any:
    """The class of our callback, for that package of Lightning.

    It is a `Checkpoint`, so that it comes after the other callbacks, whose state it saves.
    """
    return type("Hpcrun", (_Hooks, sys.modules[f"{package}.callbacks"].Checkpoint), {})


class _Hooks:
    """The methods of our callback, which report metrics, save, and go on from a checkpoint."""

    def __init__(self, ours: training.Training) -> None:
        self._training = ours
        self._epoch_start: dict[str, Any] = {}  # the generators' states at the epoch's start
        self._first_batch: str | None = None  # the fingerprint of this epoch's first batch
        self._step = 0  # the optimizer's steps at the last batch's end
        self._first_accumulation = 1  # the trainer's `accumulate_grad_batches` before any epoch
        # The module's plain ones before any epoch. None until they have been noted.
        self._first_attributes: dict[str, Any] | None = None
        self._is_resumed = False
        self._due_offer: Callable[[], None] | None = None

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        # A ModelCheckpoint forgets its best scores if its folder has changed, and the default
        # folder has a new version number in each attempt.
        for callback in trainer.checkpoint_callbacks:
            state = checkpoint.get("callbacks", {}).get(callback.state_key, {})
            if "best_k_models" in state:
                state["dirpath"] = callback.dirpath

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._step = trainer.global_step
        self._first_accumulation = trainer.accumulate_grad_batches
        saved = self._training.state
        if saved is None:
            return
        self._is_resumed = True
        self._epoch_start = saved["epoch_start"]
        self._first_batch = saved["first_batch"]
        # A scheduler sets this at an epoch's start, which a resume inside the epoch leaves out.
        trainer.accumulate_grad_batches = saved.get("accumulation") or self._first_accumulation
        if saved["batches"]:
            self._drop_batches(trainer, saved["batches"])
        for index, value in saved.get("plateau_steps", {}).items():
            module.lr_scheduler_step(trainer.lr_scheduler_configs[index].scheduler, value)
        self._training.restore_generators()
        if not saved["batches"]:
            self._begin_epoch_anew(trainer)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._take_up_attributes(module)
        self._epoch_start = self._training.site.randomness.snapshot()

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        self._take_up_attributes(module)  # a resume inside an epoch has had no epoch's start
        if self._is_resumed:
            self._is_resumed = False
            # Without this, Lightning would leave out this epoch's step of a ReduceLROnPlateau.
            trainer.fit_loop._restarting = False
        if index == 0:
            self._first_batch = training.fingerprint_of_batch(batch)

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        has_stepped = trainer.global_step != self._step  # else gradients are being summed
        self._step = trainer.global_step
        if has_stepped and self._step % max(1, trainer.log_every_n_steps) == 0:
            training.report(trainer.callback_metrics, step=self._step)
        done = index + 1
        validates_next = done % (trainer.val_check_batch or sys.maxsize) == 0
        if has_stepped and not (trainer.is_last_batch or validates_next or _is_ending(trainer)):
            steps_left = (trainer.num_training_batches - done) / trainer.accumulate_grad_batches
            is_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
            is_last_chance = is_last_epoch and steps_left <= 1
            is_last_chance |= self._step + 1 == trainer.max_steps
            self._due_offer = functools.partial(self._offer, trainer, done, is_last_chance)

    def offer_after_batch(self) -> None:
        """Make a batch's offer to save. It waits for the module's own `on_train_batch_end`."""
        offer = self._due_offer
        self._due_offer = None
        if offer:
            offer()

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        training.report(trainer.callback_metrics, step=trainer.global_step)
        # An epoch's last batch offers no save, so an epoch of a single step offers one here.
        has_one_step = trainer.num_training_batches <= trainer.accumulate_grad_batches
        if has_one_step and not _is_ending(trainer):
            self._offer(trainer, 0, trainer.current_epoch + 1 == trainer.max_epochs)

    def _take_up_attributes(self, module: Any) -> None:
        """Once, note the module's attributes, and set those that a checkpoint holds.

        This must come after the module's own `on_train_start`, which runs in every attempt.
        """
        if self._first_attributes is None:
            self._first_attributes = _plain_attributes(module)
            vars(module).update((self._training.state or {}).get("attributes", {}))

    def _offer(self, trainer: Any, batches: int, is_last_chance: bool) -> None:
        """Let `Training` save here if it wants to. `batches` of this epoch are done."""

        def save(folder: Path) -> dict[str, Any]:
            trainer.save_checkpoint(folder / _FILE)
            accumulation = trainer.accumulate_grad_batches
            attributes = _plain_attributes(trainer.lightning_module)
            first = self._first_attributes or {}
            return {
                # Only what the training has changed, so that an edit of anything else takes effect.
                "attributes": dict(attributes.items() - first.items()),
                "batches": batches,
                "epoch_start": self._epoch_start,
                "first_batch": self._first_batch,
                "accumulation": None if accumulation == self._first_accumulation else accumulation,
                "plateau_steps": {} if batches else _plateau_steps(trainer),
            }

        self._training.at_step(self._step, trainer.estimated_stepping_batches, is_last_chance, save)

    def _drop_batches(self, trainer: Any, count: int) -> None:
        """Draw the epoch's order again, and skip the first `count` batches, which are done."""
        loaders = trainer.fit_loop._combined_loader.flattened
        if all(hasattr(loader, "load_state_dict") for loader in loaders):
            return  # Lightning has restored such loaders itself
        fetcher = trainer.fit_loop._data_fetcher
        self._training.site.randomness.rewind(self._epoch_start)
        self._begin_epoch_anew(trainer)
        for index in range(count):
            batch, *_ = next(fetcher)  # to loop over the fetcher would begin it once more
            if index == 0 and training.fingerprint_of_batch(batch) != self._first_batch:
                self._training.site.warn(_OTHER_ORDER)
        fetcher.fetched -= count  # Lightning adds these itself

    @staticmethod
    def _begin_epoch_anew(trainer: Any) -> None:
        """Make the epoch's iterator again, so that it draws from the generators as they are now.

        The first epoch needs no new one. Its iterator is made before any hook, and so is the same
        in a resume.
        """
        if trainer.current_epoch > 0:
            for loader in trainer.fit_loop._combined_loader.flattened:
                samplers = [getattr(loader, "sampler", None)]
                samplers.append(getattr(getattr(loader, "batch_sampler", None), "sampler", None))
                for sampler in samplers:
                    if hasattr(sampler, "set_epoch"):
                        sampler.set_epoch(trainer.current_epoch)  # type: ignore[union-attr]
            iter(trainer.fit_loop._data_fetcher)


def _plain_attributes(module: Any) -> dict[str, Any]:
    """The module's public numbers and texts, such as a weight that it sets at each epoch's start.

    Lightning's checkpoints leave those out.
    """
    public = {name: one for name, one in vars(module).items() if not name.startswith("_")}
    public.pop("training", None)  # Lightning sets the mode itself
    return training.plain_values(public)


def _plateau_steps(trainer: Any) -> dict[int, float]:
    """The value that each ReduceLROnPlateau is about to get at this epoch's end, by its index.

    Lightning takes those steps after the last hook at which we can save, and not in a resume.
    """
    if not trainer.lightning_module.automatic_optimization:
        return {}
    steps = {}
    for index, config in enumerate(trainer.lr_scheduler_configs):
        is_due = config.interval == "epoch" and (trainer.current_epoch + 1) % config.frequency == 0
        if config.reduce_on_plateau and is_due and config.monitor in trainer.callback_metrics:
            steps[index] = float(trainer.callback_metrics[config.monitor])
    return steps


def _is_ending(trainer: Any) -> bool:
    return bool(trainer.should_stop or trainer.global_step == trainer.max_steps)
