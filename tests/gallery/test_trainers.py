"""Each trainer on the page, unchanged under `--adopt`, ends as it does under plain Python."""

import re
import signal
import sys

import hpcrun
import pytest

from support.lab import ROOT
from support.training import require, until_checkpoints

TRAINERS = ROOT / "examples" / "gallery" / "trainers"
ROW = r"^\| `(\w+)` \| ([\d.]+) \| \[(\w+\.py)\]"
ROWS = re.findall(ROW, (ROOT / "docs" / "reference" / "gallery.md").read_text(), re.MULTILINE)


def test_the_page_has_every_trainer_with_the_version_that_is_installed_for_it():
    assert sorted(row[2] for row in ROWS) == sorted(path.name for path in TRAINERS.glob("*.py"))
    for package, version, _ in ROWS:
        assert f" {package}=={version} " in (ROOT / "Makefile").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("package", "version", "name"), ROWS)
def test_after_a_stop_and_a_kill_it_ends_bit_identical(lab, package, version, name):
    require(package)
    lab.env |= {"JAX_PLATFORMS": "cpu", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    (lab.path / "plain").mkdir()
    expected = lab.shell(sys.executable, TRAINERS / name, cwd=lab.path / "plain").ends(0).result

    def start():
        flags = ["--adopt", "--resume", "AUTO", "--checkpoint-every", "0.5s"]
        return lab.start(*flags, script=TRAINERS / name)

    until_checkpoints(lab, start(), 2).signal(signal.SIGTERM, everyone=True).ends(75)
    stopped_at = hpcrun.open_run(lab.path / "run").checkpoint()["step"]
    until_checkpoints(lab, start(), 3).signal(signal.SIGKILL).ends(-9)
    assert hpcrun.open_run(lab.path / "run").checkpoint()["step"] > stopped_at
    assert start().ends(0).result == expected
    status = lab.status()
    assert (status["warnings"], "loss" in str(status["curve"])) == ([], True)
    lab.hpcrun("verify", "run").ends(0)
    assert not list(lab.path.glob("run/checkpoints/.*"))


@pytest.mark.slow
def test_our_saves_do_not_take_the_place_of_hugging_faces_best_model(lab):
    require("transformers")
    lab.env |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    script = (TRAINERS / "transformers_trainer.py").read_text().replace("0.04", "0")
    best = 'save_strategy="best", load_best_model_at_end=True, metric_for_best_model="loss"'
    (lab.path / "script.py").write_text(script.replace('save_strategy="no"', best))
    expected = lab.shell(sys.executable, "script.py").ends(0).result
    assert lab.start("--adopt", "--checkpoint-every", "0.001s").ends(0).result == expected


def unbroken_and_resumed(lab, package, script):
    """What the script's `train(name, fails)` returns if it is unbroken, and if it is resumed."""
    require(package)
    lab.env |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    lab.env |= {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    ending = """
        if not flag("unbroken.txt"):
            open("unbroken.txt", "w").write(str(train("unbroken", fails=False)))
            train("resumed", fails=True)
        train("unbroken", fails=False)
        print("RESULT", train("resumed", fails=False))
    """
    lab.script(script + ending)
    lab.start("--adopt", "--checkpoint-every", "0.001s").ends(1)
    return (lab.path / "unbroken.txt").read_text(), lab.resume().ends(0).result


@pytest.mark.slow
def test_keras_keeps_earlier_epochs_in_a_csv_log_and_in_the_scripts_list(lab):
    script = """
        import time, keras, numpy
        class Noting(keras.callbacks.Callback):
            def __init__(self, epochs, fails):
                self.epochs, self.fails = epochs, fails
            def on_epoch_end(self, epoch, logs):
                time.sleep(0.01)  # so that a save is due
                assert not (self.fails and epoch == 2)
                self.epochs.append(epoch)
                logs["later"] = 1.0
        def train(name, fails):
            model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, True, "ones")])
            model.compile("sgd", "mse")
            epochs, x = [], numpy.ones((4, 1))
            callbacks = [keras.callbacks.CSVLogger(name), Noting(epochs, fails)]
            model.fit(x, 2 * x, epochs=4, verbose=0, callbacks=callbacks)
            return epochs, open(name).readlines()
    """
    unbroken, resumed = unbroken_and_resumed(lab, "keras", script)
    assert resumed == unbroken


@pytest.mark.slow
def test_hugging_face_does_not_evaluate_on_start_again(lab):
    script = """
        import time, torch, transformers
        class Model(torch.nn.Linear):
            def forward(self, x, labels):
                time.sleep(0.01)  # so that a save is due
                assert not (self.fails and self.state().global_step == 3)
                return {"loss": super().forward(x).square().mean()}
        def train(name, fails):
            rows = [{"x": torch.ones(1), "labels": 0}] * 6
            args = transformers.TrainingArguments(
                name, per_device_train_batch_size=1, num_train_epochs=1, report_to=[],
                eval_on_start=True, eval_strategy="steps", eval_steps=2, disable_tqdm=True,
            )
            model = Model(1, 1)
            trainer = transformers.Trainer(model, args, train_dataset=rows, eval_dataset=rows)
            model.fails, model.state = fails, lambda: trainer.state
            trainer.train()
            evaluations = [one["step"] for one in trainer.state.log_history if "eval_loss" in one]
            return evaluations, args.eval_on_start
    """
    assert unbroken_and_resumed(lab, "transformers", script) == ("([0, 2, 4, 6], True)",) * 2


MASKING = """
    import contextlib, torch, transformers
    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            time.sleep(0.02)  # so that a save is due
            assert not (flag("breaks") and self.state().global_step == self.fails_at)
            return {"loss": super().forward(torch.dropout(x, 0.5, True)).square().mean()}
    def collate(rows):
        return {"x": rows[0]["x"] + torch.randn(2) + random.random(), "labels": torch.ones(1)}
    def train(fails_at, **more):
        args = transformers.TrainingArguments(
            "out", per_device_train_batch_size=1, num_train_epochs=2, learning_rate=0.1,
            report_to=[], save_strategy="no", disable_tqdm=True, **more,
        )
        torch.manual_seed(0)
        model = Model(2, 1)
        trainer = transformers.Trainer(model, args, collate, [{"x": x} for x in torch.randn(6, 2)])
        model.fails_at, model.state = fails_at, lambda: trainer.state
        with contextlib.suppress(AssertionError):
            trainer.train()
        return model.weight.tolist()
"""


def broken_and_resumed(lab, script):
    """The attempt that goes on after each training in the script has broken off."""
    require("transformers")
    lab.env |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    lab.script(script)
    lab.raise_flag("breaks")
    lab.start("--adopt", "--checkpoint-every", "0.001s").ends(0)
    lab.drop_flag("breaks")
    return lab.resume().ends(0)


@pytest.mark.slow
def test_hugging_face_repeats_a_collators_draws_wherever_it_goes_on(lab):
    trainings = """
    weights = [train(step) for step in (1, 2, 4, 6, 7, 9)]
    weights += [train(step, gradient_accumulation_steps=2) for step in (1, 2, 4)]
    print("RESULT", weights)
    """
    resumed = broken_and_resumed(lab, MASKING + trainings)
    assert resumed.result == lab.shell(sys.executable, "script.py").ends(0).result
    assert lab.status()["warnings"] == []


@pytest.mark.slow
def test_hugging_face_warns_of_draws_in_a_loaders_workers(lab):
    resumed = broken_and_resumed(lab, MASKING + "\n    train(4, dataloader_num_workers=1)")
    assert "last batch came out differently" in resumed.err


@pytest.mark.slow
def test_lightning_keeps_what_the_modules_own_hooks_have_done(lab):
    script = """
        import time, torch, lightning
        class Model(lightning.LightningModule):
            def __init__(self, fails):
                super().__init__()
                self.fails, self.beta, self.weight = fails, 1.0, torch.nn.Parameter(torch.ones(()))
                self.register_buffer("average", torch.zeros(()))
                self.scale = 1.0
            def on_train_start(self):
                self.scale /= 2
                self.batches = 0
            def on_train_epoch_start(self):
                self.beta = 1 / (1 + self.current_epoch)
            def training_step(self, batch, index):
                time.sleep(0.01)  # so that a save is due
                assert not (self.fails and (self.current_epoch, index) == (1, 3))
                self.batches += 1
                return self.scale * self.beta * self.weight.square()
            def on_train_batch_end(self, *_):
                self.average += self.weight.detach()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)
        def train(name, fails):
            model = Model(fails)
            trainer = lightning.Trainer(max_epochs=3, default_root_dir=name, enable_progress_bar=False)
            trainer.fit(model, torch.utils.data.DataLoader(range(6)))
            return model.weight.item(), model.average.item(), model.batches
    """
    unbroken, resumed = unbroken_and_resumed(lab, "lightning", script)
    assert resumed == unbroken


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        pytest.param("callbacks=[ModelCheckpoint(monitor='score')]", id="best model"),
        pytest.param("callbacks=[GradientAccumulationScheduler({0: 2})]", id="accumulation"),
        pytest.param("limit_train_batches=1", id="plateau with epochs of one step"),
    ],
)
def test_lightning_goes_on_with_what_its_own_resume_loses(lab, options):
    script = f"""
        import time, torch, lightning
        from lightning.pytorch.callbacks import GradientAccumulationScheduler, ModelCheckpoint
        class Model(lightning.LightningModule):
            def __init__(self, fails):
                super().__init__()
                self.fails, self.weight = fails, torch.nn.Parameter(torch.ones(()))
            def training_step(self, batch, index):
                time.sleep(0.01)  # so that a save is due
                middle = self.trainer.num_training_batches // 2
                assert not (self.fails and (self.current_epoch, index) == (2, middle))
                self.log("score", float(self.current_epoch))
                return self.weight.square()
            def configure_optimizers(self):
                optimizer = torch.optim.SGD(self.parameters(), 0.1)
                plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=1)
                return [optimizer], [dict(scheduler=plateau, monitor="score")]
        def train(name, fails):
            model = Model(fails)
            trainer = lightning.Trainer(
                max_epochs=5, default_root_dir=name, enable_progress_bar=False, {options}
            )
            trainer.fit(model, torch.utils.data.DataLoader(range(6)))
            best = trainer.checkpoint_callback.best_model_path
            return model.weight.item(), torch.load(best)["epoch"]
    """
    unbroken, resumed = unbroken_and_resumed(lab, "lightning", script)
    assert resumed == unbroken
