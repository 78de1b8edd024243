"""What to tell a user whose script no longer follows its history."""

import shlex

from hpcrun.diagnostics.script import ignoring
from hpcrun.diagnostics.script.causes import Cause
from hpcrun.ipc.messages import AttemptConfig
from hpcrun.model.records import Submitted
from hpcrun.pickling.preview import preview, short_repr, without_addresses
from hpcrun.script.client.submissions import ScriptAsPool
from hpcrun.script.replay import difference_report
from hpcrun.script.replay.history import History
from hpcrun.script.replay.matching import Mismatch
from hpcrun.script.session import RECOMPUTE_ADVICE

_RESULTS_ARE_KEPT = (
    "The recorded results are then kept, so if they depend on what differs, the answer will be "
    "wrong."
)
_OTHER_SETTINGS_ARE_LOST = (
    "This attempt also changed other settings, which a divergence undoes. Give those options again."
)
_NO_WAY_PAST = (
    "What differs may be a model's weights or a whole structure, so no way past it is suggested. "
    'To leave a part out all the same, see "Differences that do not matter" in the manual.'
)


def other_evaluation(recorded: Submitted, mismatch: Mismatch) -> str:
    """The start of the message for a call that is not the recorded one: what differs."""
    function = mismatch.call.callee.name
    shown, text = preview(mismatch.call.candidate)
    old = without_addresses(f"{recorded.function}({recorded.text or short_repr(recorded.preview)})")
    new = without_addresses(f"{function}({text or short_repr(shown)})")
    lines = [f"Evaluation {recorded.id} is not the one that was recorded."]
    if old != new:
        lines += [f"  recorded: {old}", f"  now:      {new}"]
    for line in difference_report.listed(mismatch.in_bound_data):
        lines.append(f"  The data bound to {function} differs: {line}")
    for line in difference_report.listed(mismatch.in_candidate):
        lines.append(f"  {line}")
    return "\n".join(lines)


def other_seed(id: int) -> str:
    return f"Evaluation {id} is not the one that was recorded: it had another seed."


def other_course(id: int) -> str:
    return (
        f"Evaluation {id} was recorded here, but the script now waits or cancels before it "
        "submits it."
    )


def report(
    difference: str,
    causes: list[Cause],
    mismatch: Mismatch | None,
    config: AttemptConfig,
    history: History,
) -> str:
    """The whole message: what differs, the likely causes, and the ways to go on that they allow."""
    lines = [difference, *(cause.text for cause in causes)]
    if mismatch and all(cause.may_be_harmless for cause in causes):
        lines += _way_past(mismatch, config, history)
    if any(cause.may_be_meant for cause in causes):
        lines.append(RECOMPUTE_ADVICE)
    return "\n".join(lines)


def _way_past(mismatch: Mismatch, config: AttemptConfig, history: History) -> list[str]:
    """How to go on with the recorded results, if the differences do not matter."""
    differences = mismatch.differences
    if len(differences) == 1:
        condition = "If that difference does not affect the result"
    else:
        condition = "If none of these differences affects the result"

    if paths := ignoring.suggestions(mismatch, is_only_function=len(history.functions()) == 1):
        options = difference_report.as_options(paths)
        if config.rehearsal:
            lines = [f"{condition}, add: {options}"]
        else:
            command = _resume_command(options, config, history)
            lines = [f"{condition}, go on with:", f"  {command}"]
            if _has_other_new_settings(config, history):
                lines.append(_OTHER_SETTINGS_ARE_LOST)
        for difference in differences:
            if difference.is_in_bytes:
                lines.append(f"That leaves out all that the bytes of {difference.path} hold.")
        return [*lines, _RESULTS_ARE_KEPT]
    # Adopted pools and recorded calls have no `key=` that the user could give.
    has_key = not (config.settings.adopt or isinstance(mismatch.call.pool, ScriptAsPool))
    if mismatch.in_candidate and not mismatch.in_bound_data and has_key:
        key = "a key= function that returns what matters of a candidate"
        return [f"{condition}, give map, drive or Executor {key}.", _RESULTS_ARE_KEPT]
    if any(not difference.is_single for difference in differences):
        return [_NO_WAY_PAST]
    return []


def _resume_command(options: str, config: AttemptConfig, history: History) -> str:
    """The whole command that goes on with these options.

    An attempt that diverges keeps none of its settings, so the command repeats the new `--ignore`
    names and arguments.
    """
    settings = config.settings
    kept = history.earlier_settings or settings
    new_ignores = difference_report.as_options(
        name for name in settings.ignore if name not in kept.ignore
    )
    words = ["hpcrun resume", shlex.quote(config.root), new_ignores, options]
    if settings.args != kept.args:
        words.append(shlex.join(["--", *settings.args]))
    return " ".join(filter(None, words))


def _has_other_new_settings(config: AttemptConfig, history: History) -> bool:
    """Whether this attempt has changed a setting that `_resume_command` does not repeat."""
    settings = config.settings
    kept = history.earlier_settings or settings
    return settings._replace(ignore=kept.ignore, args=kept.args) != kept
