"""What becomes of a try: its reports, its checkpoints and its end, as the journal has them."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from hpcrun.ipc import messages as m
from hpcrun.model import records as r
from hpcrun.model.settings import Settings
from hpcrun.store.run_writer import RunWriter
from hpcrun.supervisor.roster import Work, WorkerSlot

if TYPE_CHECKING:
    from hpcrun.stop_rules.judge import Judge

# Slurm may signal an evaluation's processes before it signals us. An end that a signal could explain is
# therefore held this long, and is an interruption if one comes.
DOUBT_S = 0.5


class Client(Protocol):
    """The attempt, as its parts see it."""

    signalled_at: float | None
    hurry: bool

    def now(self) -> float: ...

    def margin_s(self) -> float: ...

    def deliver(self, outcome: r.Outcome) -> None: ...

    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...


@dataclass(slots=True)
class End:
    work: Work
    how: m.Returned | m.Raised
    time: float
    cpu_s: float
    peak_bytes: int | None


class Outcomes:
    def __init__(self, client: Client, writer: RunWriter, settings: Settings, again: Callable[[Work], None]) -> None:
        self.open: dict[int, Work] = {}  # submitted in this attempt, with no outcome yet
        self.held: deque[End] = deque()
        self._client, self._writer, self._state, self._settings = client, writer, writer.state, settings
        self._again = again
        self._judge: Judge | None = None

    def time(self) -> float:
        return r.stamp(self._client.now())

    def save(self, work: Work, message: m.Save) -> None:
        self._writer.record(r.Saved(work.id, self._state.submissions[work.id], self.time(), *message[:3]))

    def report(self, worker: WorkerSlot, id: int, report: m.Report) -> str | None:
        """Returns why the evaluation should stop early, if it should."""
        judge = self._judge or self._summon_judge()
        if worker.reports_before is None:
            if report.restored is None and judge.curves.is_preamble(id, report.metrics):
                return None
            kept = judge.curves.reports_kept(id, report.metrics, report.restored, report.has_saved)
            worker.reports_before = kept + 1 - report.number
        number = worker.reports_before + report.number
        step = judge.curves.steps_before(id, number) + report.steps
        self._writer.record(r.Reported(id, self._state.submissions[id], self.time(), number, step, report.metrics))
        return judge.verdict(id)

    def interrupt(self, work: Work, paused: m.Paused | None = None, time: float | None = None) -> None:
        changed = paused is not None and paused.folder_changed
        self._writer.record(r.Interrupted(work.id, time or self.time(), paused is not None, changed))
        if work.id in self.open:
            self._again(work)

    def end(self, worker: WorkerSlot, work: Work, how: m.Returned | m.Raised) -> None:
        end = End(work, how, self.time(), worker.cpu_s, worker.peak_bytes)
        if how.may_be_signal:
            self.held.append(end)
        else:
            self._settle(end)

    def release_held(self) -> None:
        now, signalled_at = self._client.now(), self._client.signalled_at
        while self.held and (signalled_at is not None or now > self.held[0].time + DOUBT_S):
            end = self.held.popleft()
            if self.open.get(end.work.id) is not end.work:
                self.interrupt(end.work, time=end.time)  # the script has dropped it meanwhile
            elif signalled_at is not None and (isinstance(end.how, m.Raised) or abs(end.time - signalled_at) < DOUBT_S):
                self.interrupt(end.work, time=end.time)
            else:
                self._settle(end)

    def _settle(self, end: End) -> None:
        id, how, time = end.work.id, end.how, end.time
        begun, submission = self._state.begun[id], self._state.submissions[id]
        outcome: r.Outcome
        if isinstance(how, m.Returned):
            seconds, retry = r.stamp(begun.spent_s + time - begun.started), False
            facts = how.result, how.preview, how.text, end.cpu_s, end.peak_bytes, begun.metrics, begun.steps
            outcome = r.Finished(id, submission, time, begun.tries, seconds, *facts, how.stopped)
        else:
            retry = begun.failures < self._settings.retries
            outcome = r.Errored(id, submission, time, *how[:3], retry, end.cpu_s, end.peak_bytes)
        self._writer.record(outcome)
        if retry:
            self._again(end.work)
        else:
            del self.open[id]
            self._client.deliver(outcome)

    def _summon_judge(self) -> "Judge":
        """At the first report, so that runs which make none never read their old journal."""
        from hpcrun.stop_rules.judge import Judge

        judge = self._judge = Judge(self._settings)
        reported = (self._state.submissions[id] for id, begun in self._state.begun.items() if begun.metrics)
        start = 0 if self._settings.early_stop else min(reported, default=self._writer.journal.end)
        for record in self._writer.records_from(start):
            judge.apply(record)
        self._writer.listeners.append(judge.apply)
        return judge
