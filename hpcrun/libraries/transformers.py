"""The trainer of Hugging Face's Transformers."""

from hpcrun.libraries.base import Library
from hpcrun.libraries.requirements import Requirements


class Transformers(Library):
    requires = Requirements(
        oldest=(4, 46),
        names=(
            ":Trainer._maybe_log_save_evaluate",
            ":Trainer._save_checkpoint",
            ":Trainer._get_output_dir",
            ":Trainer._load_rng_state",
            ":Trainer.get_batch_samples",
        ),
    )
    trainer = "transformers"


LIBRARY = Transformers()
