"""Hugging Face's `Trainer.train`. Its checkpoints hold its generators and its place in the data."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformers.trainer import Trainer
from transformers.trainer_callback import TrainerCallback

from hpcrun.adopt.trainers import training
from hpcrun.adopt.trainers.transformers_batches import Batches
from hpcrun.system import patches

_COMPARED_SETTINGS = (
    "learning_rate",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "seed",
)


def adopt() -> None:
    original = Trainer.train

    @functools.wraps(original)
    def train(self: Any, resume_from_checkpoint: Any = None, *args: Any, **more: Any) -> Any:
        settings = {name: getattr(self.args, name) for name in _COMPARED_SETTINGS}
        settings["model"] = type(self.model).__qualname__
        ours = training.begin("Trainer.train", self.args.world_size, settings)
        # The stage is opened in any case, so that later ones keep their numbers.
        if ours is None or resume_from_checkpoint or _has_obstacle(self.args, ours):
            return original(self, resume_from_checkpoint, *args, **more)
        with _following(self, ours):
            checkpoint = None
            if ours.state:
                checkpoint = str(ours.restored_files() / f"checkpoint-{ours.state['step']}")
            return original(self, checkpoint, *args, **more)

    patches.TRANSFORMERS_TRAIN.apply(Trainer, train)


def _has_obstacle(args: Any, ours: training.Training) -> bool:
    """Whether a setting keeps hpcrun from saving this training. If so, it warns.

    With these settings the trainer's checkpoints would leave out the optimizer or the place in the
    data, or be published.
    """
    for name in ("save_only_model", "ignore_data_skip", "push_to_hub"):
        if getattr(args, name, False):
            ours.site.warn(
                f"Trainer.train saves nothing for hpcrun, since {name} is set. So it starts over "
                "at every resume."
            )
            return True
    return False


@contextlib.contextmanager
def _following(trainer: Any, ours: training.Training) -> Iterator[None]:
    """Within the block, the trainer reports its logs and offers to save after each step."""
    batches = Batches(ours)
    callback = _Callback(trainer, ours, batches)
    after_step = trainer._maybe_log_save_evaluate

    def after_step_and_ours(*args: Any, **more: Any) -> None:
        after_step(*args, **more)
        callback.offer_to_save()

    restored_callbacks = trainer.args.restore_callback_states_from_checkpoint
    trainer.args.restore_callback_states_from_checkpoint = True
    evaluates_on_start = trainer.args.eval_on_start
    if ours.state:  # the trainer would evaluate again, and an early stop would count that
        trainer.args.eval_on_start = False
    trainer.add_callback(callback)
    patches.TRANSFORMERS_AFTER_STEP.apply(trainer, after_step_and_ours)
    try:
        with batches.following(trainer):
            yield
    finally:
        del trainer._maybe_log_save_evaluate
        trainer.remove_callback(callback)
        trainer.args.restore_callback_states_from_checkpoint = restored_callbacks
        trainer.args.eval_on_start = evaluates_on_start
        ours.close()


class _Callback(TrainerCallback):  # type: ignore[misc]
    def __init__(self, trainer: Any, ours: training.Training, batches: Batches) -> None:
        self._trainer = trainer
        self._batches = batches
        self._training = ours
        self._can_go_on_from_here = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._training.state:
            self._training.restore_generators()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # A resume from an epoch's last step would leave out what follows at the epoch's end.
        self._can_go_on_from_here = not float(state.epoch).is_integer()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._can_go_on_from_here = float(state.epoch).is_integer()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        training.report(logs or {}, step=state.global_step)

    def offer_to_save(self) -> None:
        """Let `Training` save here if it wants to, provided that a resume could go on from here.

        A resume cannot go on from a training that has ended: the trainer would take another step.
        """
        state, control = self._trainer.state, self._trainer.control
        if self._can_go_on_from_here and not control.should_training_stop:
            is_last_chance = state.global_step == state.max_steps - 1
            self._training.at_step(state.global_step, state.max_steps, is_last_chance, self._save)

    def _save(self, folder: Path) -> dict[str, Any]:
        trainer = self._trainer
        patches.TRANSFORMERS_OUTPUT_DIR.apply(trainer, lambda trial: str(folder))
        # With any strategy but "no", the trainer may take this short-lived folder for that of its
        # best model.
        strategy = trainer.args.save_strategy
        trainer.args.save_strategy = type(strategy)("no")
        try:
            trainer._save_checkpoint(trainer.model_wrapped, None)
        finally:
            trainer.args.save_strategy = strategy
            del trainer._get_output_dir
        trainer.accelerator.wait_for_everyone()
        return {"batches": self._batches.state()}
