"""What early stopping saves and costs on a real search: 40 small networks on scikit-learn's digits.

python benchmarks/early_stopping.py [SEEDS]
"""

import statistics
import subprocess
import sys
import tempfile

import hpcrun

SETTINGS, EPOCHS = 40, 30


def search():
    import numpy as np
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    images, digits = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(
        images / 16, digits, test_size=0.3, random_state=0
    )

    def train(settings):
        network = MLPClassifier(**settings)
        for _ in range(EPOCHS):
            network.partial_fit(train_x, train_y, classes=range(10))
            hpcrun.report(accuracy=(accuracy := network.score(test_x, test_y)))
        return accuracy

    def draw():
        rate, alpha = 10 ** np.random.uniform([-4, -6], [-0.5, 0])
        return {
            "learning_rate_init": rate,
            "alpha": alpha,
            "hidden_layer_sizes": int(2 ** np.random.uniform(3, 7)),
        }

    hpcrun.map(train, [draw() for _ in range(SETTINGS)])


def measure(seed, *flags):
    with tempfile.TemporaryDirectory() as run:
        command = [
            sys.executable,
            "-m",
            "hpcrun",
            "start",
            __file__,
            "--dir",
            run,
            "--seed",
            str(seed),
            "--workers",
            "2",
        ]
        subprocess.run(
            [*command, "--metric", "accuracy", "--mode", "max", *flags, "--", "search"],
            check=True,
            capture_output=True,
        )
        evaluations = hpcrun.open_run(run).evaluations()
        return sum(one.steps for one in evaluations), max(one.result for one in evaluations)


if sys.argv[1:] == ["search"]:
    search()
else:
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
    full = [measure(seed) for seed in seeds]
    print("| Rule | Epochs saved | Best accuracy | Points lost, at worst |\n|---|---|---|---|")
    for rule in ("none", "median", "asha"):
        runs = full if rule == "none" else [measure(seed, "--early-stop", rule) for seed in seeds]
        saved = 1 - statistics.fmean(epochs for epochs, _ in runs) / (SETTINGS * EPOCHS)
        lost = max(100 * (whole[1] - run[1]) for whole, run in zip(full, runs, strict=True))
        print(
            f"| {rule} | {saved:.0%} | {statistics.fmean(best for _, best in runs):.1%} | "
            f"{lost:.2f} |"
        )
