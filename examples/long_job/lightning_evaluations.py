"""The same Lightning training as evaluations.

Each saves in its own folder, and stops after an epoch when asked.
"""

import lightning
from lightning_alone import train

import hpcrun


class StopWhenAsked(lightning.Callback):
    def on_train_epoch_end(self, trainer, model):
        trainer.should_stop |= hpcrun.current().stop_requested


def evaluate(rate):
    return train(rate, hpcrun.current().directory, StopWhenAsked())


print("RESULT", hpcrun.map(evaluate, [0.01, 0.003]))
