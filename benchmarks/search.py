"""What `--search tpe` finds beside a plain `--sample`: 40 small networks on scikit-learn's digits.

python benchmarks/search.py [SEEDS]
"""

import statistics
import subprocess
import sys
import tempfile

SAMPLES, EPOCHS = 40, 30
SPACE = ["rate=loguniform(1e-4,0.3)", "alpha=loguniform(1e-6,1)", "width=int(8,128)"]


def train(rate, alpha, width):
    from sklearn.datasets import load_digits
    from sklearn.metrics import log_loss
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    images, digits = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(
        images / 16, digits, test_size=0.3, random_state=0
    )
    network = MLPClassifier(
        int(width), learning_rate_init=float(rate), alpha=float(alpha), random_state=0
    )
    for _ in range(EPOCHS):
        network.partial_fit(train_x, train_y, classes=range(10))
    print(f"loss={log_loss(test_y, network.predict_proba(test_x))}")


def losses(seed, search):
    import hpcrun

    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "hpcrun", "sweep", "--dir", run, "--seed", str(seed)]
        command += [f"--sample={one}" for one in SPACE]
        command += [f"--samples={SAMPLES}", "--search", search, "--metric=loss", "--workers=2"]
        program = [sys.executable, __file__, "train", "{rate}", "{alpha}", "{width}"]
        subprocess.run([*command, "--", *program], check=True, capture_output=True)
        return [one.metrics["loss"] for one in hpcrun.open_run(run).evaluations()]


if sys.argv[1:2] == ["train"]:
    train(*sys.argv[2:])
else:
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
    print("| `--search` | Best loss, for each seed | Median loss of the last 20 |\n|---|---|---|")
    for search in ("random", "tpe"):
        runs = [losses(seed, search) for seed in seeds]
        best = ", ".join(f"{min(run):.4f}" for run in runs)
        late = statistics.median(loss for run in runs for loss in run[-20:])
        print(f"| `{search}` | {best} | {late:.3f} |", flush=True)
