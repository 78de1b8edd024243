"""The parts of the script's side of an attempt, put together."""

from collections.abc import Callable

from hpcrun.ipc.messages import AttemptConfig
from hpcrun.model.facts import SEED
from hpcrun.script.client.failures import Failures
from hpcrun.script.client.halt import Halt
from hpcrun.script.client.inbox import Inbox
from hpcrun.script.client.links import InlineLink, Link
from hpcrun.script.client.needs import Needs
from hpcrun.script.client.outbox import Outbox
from hpcrun.script.client.shared_values import SharedValues
from hpcrun.script.diagnostics import Diagnostics
from hpcrun.script.replay.cursor import Cursor
from hpcrun.script.replay.history import History
from hpcrun.script.replay.other_pythons import OtherPythons
from hpcrun.script.session import Session
from hpcrun.store.layout import RunDirectory


class Runtime:
    """Holds one of each part, and does nothing itself. A caller takes the parts that it needs.

    | Part | Is for |
    |---|---|
    | `session` | Submitting and observing, which are recorded and replayed |
    | `inbox` | Waiting for outcomes and taking them, and asking the supervisor |
    | `outbox` | Storing what workers need; the session sends its submissions through it |
    | `failures` | Evaluations' errors, and which of them the script has seen |
    | `halt` | Ending the attempt |
    | `link` | Any other message to the supervisor, and stored values |
    | `history`, `other_pythons` | What earlier attempts recorded, and whether it can be used |
    | `diagnostics` | Warnings, which decide nothing |
    """

    def __init__(
        self, link: Link, history: History, diagnostics: Diagnostics, config: AttemptConfig | None
    ) -> None:
        self.config = config  # None under plain Python
        self.link = link
        self.history = history
        self.diagnostics = diagnostics
        # Whether this attempt's seed differs from the one with which the history was recorded.
        self.has_other_seed = False
        recompute = False
        if config:
            self.has_other_seed = SEED.read(history.facts) not in (None, config.settings.seed)
            recompute = config.recompute
        self.at_end: list[Callable[[], None]] = []  # called when the script ends, unless it halted

        cursor = Cursor(history, recompute, self.has_other_seed)
        outputs = None
        if config and history.outputs:
            from hpcrun.script.replay.outputs import RecordedOutputs  # few runs need it

            run = RunDirectory.at(config.root)
            outputs = RecordedOutputs(history, cursor, run, config.settings.cwd, diagnostics.warn)
        values = SharedValues(link, history.facts)
        self.other_pythons = OtherPythons(link, history)
        self.halt = Halt(link, diagnostics)
        self.failures = Failures(link)
        self.outbox = Outbox(link, cursor, diagnostics, Needs(config, link), values)
        self.inbox = Inbox(link, cursor, self.outbox, self.failures, self.halt)
        self.session = Session(
            cursor=cursor,
            history=history,
            outputs=outputs,
            other_pythons=self.other_pythons,
            link=link,
            outbox=self.outbox,
            inbox=self.inbox,
            failures=self.failures,
            halt=self.halt,
            diagnostics=diagnostics,
            is_debugging=bool(config and config.rehearsal and config.rehearsal.debugs is not None),
        )

    @classmethod
    def inline(cls) -> "Runtime":
        """A runtime for plain Python, which evaluates in this process and records nothing."""
        return cls(InlineLink(), History(), Diagnostics(), config=None)
