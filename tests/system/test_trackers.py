"""MLflow and TensorBoard show one run, with each step once."""

import sys

import pytest

from support.training import require

pytestmark = pytest.mark.slow

KILLED_ONCE = """
        if step == 4 and not flag("killed"):
            open("killed", "w").close()
            {flush}
            os.kill(os.getpid(), 9)
        if step % 3 == 2:
            hpcrun.checkpoint(step + 1)
"""


def test_mlflow_goes_on_in_its_run(lab):
    require("mlflow", "sqlalchemy", "alembic")
    lab.env |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    lab.script(
        """
    import mlflow
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    mlflow.start_run()
    mlflow.log_param("rate", 0.1)
    for step in range(hpcrun.restore(0), 6):
        mlflow.log_metric("loss", step, step=step)"""
        + KILLED_ONCE.format(flush="")
        + """
    mlflow.end_run()
    client = mlflow.MlflowClient()
    runs = client.search_runs(["0"])
    steps = {one.step for one in client.get_metric_history(runs[0].info.run_id, "loss")}
    print("RESULT", [run.info.status for run in runs], sorted(steps))
    """
    )
    lab.start().ends(1)
    assert lab.resume().ends(0).result == "['FINISHED'] [0, 1, 2, 3, 4, 5]"


def test_tensorboard_has_each_step_once(lab):
    require("torch", "tensorboard")
    lab.script(
        """
    from torch.utils.tensorboard import SummaryWriter
    writer = SummaryWriter()
    for step in range(hpcrun.restore(0), 6):
        writer.add_scalar("loss", 1 / (step + 1), step)"""
        + KILLED_ONCE.format(flush="writer.flush()")
        + "    writer.close()"
    )
    lab.start().ends(1)
    lab.resume().ends(0)
    (folder,) = (lab.path / "runs").iterdir()
    reading = f"""
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
print("RESULT", [one.step for one in EventAccumulator({str(folder)!r}).Reload().Scalars("loss")])
"""
    assert lab.shell(sys.executable, "-c", reading).ends(0).result == "[0, 1, 2, 3, 4, 5]"


def test_tensorboard_writes_again_what_a_resume_has_purged(lab):
    require("tensorboard")
    lab.script(
        """
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.summary.writer.event_file_writer import EventFileWriter
    writer = EventFileWriter("log")
    first = hpcrun.restore(0)
    # This is what PyTorch's SummaryWriter writes for its purge_step.
    writer.add_event(Event(step=first, session_log=SessionLog(status=SessionLog.START)))
    for step in range(first, 6):
        writer.add_event(Event(step=step, summary={"value": [{"tag": "a", "simple_value": 1}]}))"""
        + KILLED_ONCE.format(flush="writer.flush()")
        + """
    writer.close()
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    print("RESULT", [one.step for one in EventAccumulator("log").Reload().Scalars("a")])
    """
    )
    lab.start().ends(1)
    assert lab.resume().ends(0).result == "[0, 1, 2, 3, 4, 5]"
