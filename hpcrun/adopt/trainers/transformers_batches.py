"""Making a batch of Hugging Face's the same after a resume, although making it draws numbers.

A collator that masks tokens draws as it makes a batch. The loader is one batch ahead, so the batch
that follows a checkpoint was made before it. The trainer's own resume makes that batch from other
draws, and then takes back the draws for the next ones. So the last fetches before the checkpoint
are made again here, each from the generators as they were.
"""

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import transformers.trainer

from hpcrun.adopt.trainers import training
from hpcrun.system import patches

# One fetch has made the batch that follows the checkpoint. The one before it has made the last
# batch that was trained on, which shows whether making them again has worked.
_REPEATED_FETCHES = 2
_OTHER_BATCHES = (
    "Trainer.train has gone on inside an epoch whose last batch came out differently this time. "
    "So its answer may be another. One cause is a collator or a data set that draws random "
    "numbers with dataloader_num_workers above 0, or from a generator of its own."
)


class Batches:
    """Follows the fetching of one training's batches, and repeats its end in a resume."""

    def __init__(self, ours: training.Training) -> None:
        self._training = ours
        self._randomness = ours.site.randomness
        # The generators' states before each of the latest fetches.
        self._before_fetches: deque[dict[str, Any]] = deque(maxlen=_REPEATED_FETCHES)
        self._last_batch: Any = None
        self._saved = (ours.state or {}).get("batches")  # an earlier release has not saved this
        self._to_fetch_again = 0
        self._has_fetched_again = False

    def state(self) -> dict[str, Any]:
        """What a checkpoint must hold of the fetching."""
        return {
            "before_fetches": list(self._before_fetches),
            "last_batch": training.fingerprint_of_batch(self._last_batch),
        }

    @contextlib.contextmanager
    def following(self, trainer: Any) -> Iterator[None]:
        """Within the block, the trainer's batches pass through here."""
        module: Any = transformers.trainer
        skip = module.skip_first_batches
        fetch = trainer.get_batch_samples
        load_generators = trainer._load_rng_state

        def skip_fewer(loader: Any, count: int) -> Any:
            # One more is fetched than is repeated, since a loader's first fetch also sets it up.
            self._to_fetch_again = min(count, _REPEATED_FETCHES + 1) if self._saved else 0
            return skip(loader, count - self._to_fetch_again)

        def fetch_through_here(batches: Iterator[Any], *args: Any, **more: Any) -> Any:
            if self._to_fetch_again:
                self._fetch_again(batches)
            return fetch(self._noting_fetches(batches), *args, **more)

        def load_and_keep_draws(checkpoint: Any) -> None:
            now = self._randomness.snapshot()
            load_generators(checkpoint)
            if self._has_fetched_again:
                self._randomness.rewind(now)

        patches.TRANSFORMERS_SKIP.apply(module, skip_fewer)
        patches.TRANSFORMERS_FETCH.apply(trainer, fetch_through_here)
        patches.TRANSFORMERS_LOAD_GENERATORS.apply(trainer, load_and_keep_draws)
        try:
            yield
        finally:
            patches.TRANSFORMERS_SKIP.apply(module, skip)
            del trainer.get_batch_samples
            del trainer._load_rng_state

    def _noting_fetches(self, batches: Iterator[Any]) -> Iterator[Any]:
        before = self._randomness.snapshot()
        for batch in batches:
            self._before_fetches.append(before)
            self._last_batch = batch
            yield batch
            before = self._randomness.snapshot()

    def _fetch_again(self, batches: Iterator[Any]) -> None:
        """Fetch and drop the last batches that are done, which leaves the loader as it was then."""
        assert self._saved
        self._before_fetches.extend(self._saved["before_fetches"])
        repeated = list(self._before_fetches)[-self._to_fetch_again :]
        for _ in range(self._to_fetch_again - len(repeated)):
            next(batches, None)
        for before in repeated:
            self._randomness.rewind(before)
            self._last_batch = next(batches, None)
        if training.fingerprint_of_batch(self._last_batch) != self._saved["last_batch"]:
            self._training.site.warn(_OTHER_BATCHES)
        self._training.restore_generators()
        self._to_fetch_again = 0
        self._has_fetched_again = True
