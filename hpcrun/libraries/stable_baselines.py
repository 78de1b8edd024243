"""stable-baselines3, whose models and environments keep clocks, and a logger with open files."""

import copyreg
from typing import Any

from hpcrun.libraries.base import Library, derives_from, without
from hpcrun.libraries.requirements import Requirements

_PACKAGE = "stable_baselines3"


class StableBaselines(Library):
    requires = Requirements(
        names=("stable_baselines3.common.base_class:BaseAlgorithm._custom_logger",)
    )

    def reduced(self, value: Any) -> tuple[Any, ...] | None:
        """Pickle a model without its logger.

        Each `learn` makes a new logger, unless the user has set one, which is then pickled as
        usual.
        """
        if derives_from(value, _PACKAGE, "BaseAlgorithm") and not (
            value._custom_logger or _pickles_itself(value)
        ):
            return copyreg.__newobj__, (type(value),), without(vars(value), ["_logger"])  # type: ignore[attr-defined]
        return None

    def counted_attributes(self, value: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        if "t_start" in attributes and any(
            derives_from(value, _PACKAGE, name) for name in ("Monitor", "VecMonitor")
        ):
            return without(attributes, ["t_start", "episode_times"])
        if "ep_info_buffer" in attributes and derives_from(value, _PACKAGE, "BaseAlgorithm"):
            episodes = list(map(_untimed, attributes["ep_info_buffer"] or ()))
            return without(attributes, ["start_time", "_logger"]) | {"ep_info_buffer": episodes}
        if "buf_infos" in attributes and derives_from(value, _PACKAGE, "DummyVecEnv"):
            infos = [
                info | {"episode": _untimed(info.get("episode"))}
                for info in attributes["buf_infos"]
            ]
            return attributes | {"buf_infos": infos}
        return attributes


def _pickles_itself(model: Any) -> bool:
    """Whether it has pickling code of its own, as a subclass of the user's may."""
    hooks = ("__getstate__", "__reduce__", "__reduce_ex__")
    return any(hook in vars(base) for base in type(model).__mro__[:-1] for hook in hooks)


def _untimed(episode: Any) -> Any:
    return without(episode, ["t"]) if isinstance(episode, dict) else episode


LIBRARY = StableBaselines()
