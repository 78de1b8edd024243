"""Following a script that leaves out work whose output exists, as many do to restart themselves."""

from collections.abc import Callable

from hpcrun.script.replay.cursor import Signature
from hpcrun.script.replay.history import History


def find_later(
    history: History, first: int, call: Signature, has_outputs: Callable[[int], bool]
) -> int | None:
    """The id of the recorded evaluation that `call` is, if the script has left out all before it.

    `first` is the id that the call would have had. A script that diverges for another reason could
    make a later recorded call by chance. That is ruled out in three ways. Only evaluations that
    have started can be left out. No call among them may stand twice, as it would where there are
    few to choose from. And the script must go on with work that is unfinished, or else each
    evaluation that it leaves out must have outputs that exist.
    """
    if (
        history.checkpoints
    ):  # a checkpoint counts the submissions before it, so none may be left out
        return None
    left_out: set[Signature] = set()
    for id in range(first, history.submitted):
        recorded = history.submission(id)
        if recorded is None:
            return None
        signature = Signature(recorded.function, recorded.bound, recorded.fingerprint)
        if signature == call:
            finished = filter(history.has_finished, range(first, id))
            is_explained = not history.has_finished(id) or all(map(has_outputs, finished))
            return id if is_explained else None
        if signature in left_out or not history.has_started(id):
            return None
        left_out.add(signature)
    return None
