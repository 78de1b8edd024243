"""Saving objects so that a later attempt can put their contents back into its own.

The objects that a loop's state holds at its start are its *originals*. The script may refer to them
from elsewhere, as an optimizer does to a model, so they must not be replaced. Each attempt makes
them anew at the same paths, and a checkpoint says which saved object was at which path. What the
loop has made since is new in each attempt, and may refer to originals in turn.
"""

import array
import copy
import copyreg
import enum
import functools
import itertools
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from hpcrun import libraries
from hpcrun.libraries.base import is_heap_type
from hpcrun.model.errors import HpcrunError
from hpcrun.pickling import generators, names
from hpcrun.pickling.attributes import PLAIN, captured, children
from hpcrun.pickling.preview import short_repr
from hpcrun.pickling.reach import Reach
from hpcrun.system import patches

Relink = Callable[[Any], Any]  # copies a saved value, with each original in place of its saved self
Restorer = Callable[[Any, Any, Relink], None]  # gets the live object, and the saved one


class Misfit(Exception):
    """A saved object cannot be put into the live one."""


def refuse_unchangeable(named: dict[str, Any]) -> None:
    for name, value in named.items():
        if isinstance(value, (type, ModuleType, FunctionType)):
            raise HpcrunError(
                f"loop() cannot put {name} back in place, since it is code, which is saved only by "
                "its name. Keep the values that change in a dict, and give loop() that."
            )
        if _restorer_for(value) is None:
            raise HpcrunError(
                f"loop() cannot put {name} back in place, since it is {short_repr(value)}, of the "
                f"type {type(value).__name__}. Keep it in a dict, as in state = {{{name!r}: "
                f"{name}}}, use state[{name!r}] in the loop, and give loop() state=state."
            )


class InPlace:
    """The state of one loop. Make it at the loop's start."""

    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named
        self._originals: dict[str, Any] = {}  # by path
        self._paths: dict[int, str] = {}  # by an original's id
        # These two are by path, as things stood at the loop's start. Extras are what neither a
        # pickle nor a `state_dict` holds of an object, such as a model's gradients.
        self._first_extras: dict[str, dict[Any, Any]] = {}
        self._first_attributes: dict[str, set[str]] = {}  # the names of a plain object's attributes
        for path, value in list(self._walk(has_state_dict, with_keys=False, with_bound=False)):
            self._add_original(path, value)
        # These are saved even if they leave the state, since the script may hold them elsewhere.
        # A named object with a `state_dict` is not among them, since `by_name` saves it.
        self._always_saved = {
            path: value
            for path, value in self._originals.items()
            if not (path in named and has_state_dict(value))
        }
        # What the loop makes may refer to a part of an object that saves itself, such as a weight.
        for path, value in list(self._originals.items()):
            if has_state_dict(value):
                for inner_path, part in Reach({path: value}, through_code=False).objects.values():
                    self._add_original(inner_path, part)
        # What only a dict's keys lead to comes next, and what only a callable is bound to comes
        # last, since the earlier paths are on disk without them.
        met = list(self._walk(has_state_dict, with_bound=False))
        callables = {path: value for path, value in met if _bound_to(value)}
        for path, value in met + list(self._walk(has_state_dict, callables)):
            if id(value) not in self._paths and _restorer_for(value):
                self._add_original(path, value)
                self._always_saved[self._paths[id(value)]] = value

    def by_name(self) -> dict[str, Any]:
        """The state as users read it: each object, or its `state_dict`."""
        return {
            name: value.state_dict() if has_state_dict(value) else value
            for name, value in self._named.items()
        }

    def details(self) -> dict[str, Any]:
        """The rest of what `put_back` needs.

        It must be in one pickle with `by_name`, so that an object in both is loaded as one.
        """
        plain = {name: value for name, value in self._named.items() if not has_state_dict(value)}
        originals = dict(self._always_saved)
        # The other originals are named objects with a `state_dict`, and the parts of any object
        # with one. Those are saved only if the rest of the state refers to them.
        if len(originals) < len(self._originals):
            met = self._walk(lambda one: id(one) in self._paths and has_state_dict(one), plain)
            originals |= {self._paths[id(one)]: one for _, one in met if id(one) in self._paths}
        deleted = {
            path: gone
            for path, first in self._first_attributes.items()
            if (gone := first - vars(self._originals[path]).keys())
        }
        extras = {}
        for path, value in (self._named | originals).items():
            first = self._first_extras.get(path, {})
            parts = _get_extras(value).items()
            # A setting that the loop has not changed is left out, so that an edit takes effect.
            changed = {
                key: part for key, part in parts if not _is_same_setting(part, first.get(key))
            }
            if changed:
                extras[path] = changed
        return {"originals": originals, "extras": extras, "deleted": deleted}

    def put_back(self, by_name: dict[str, Any], details: dict[str, Any]) -> dict[int, Any]:
        """Put a checkpoint's contents into the live objects. Raises `Misfit`.

        Returns what now stands for each saved object, by the saved one's id.
        """
        pairs = {
            path: (self._originals[path], saved)
            for path, saved in details["originals"].items()
            if type(self._originals.get(path)) is type(saved)
        }
        # With this as its memo, `deepcopy` puts each live original in place of its saved copy. A
        # named object with no `state_dict` that is missing from it has changed its type.
        memo = {id(saved): live for live, saved in pairs.values()}
        for name, value in self._named.items():
            if name not in by_name:
                raise Misfit(f"{name} is not in the checkpoint")
            if has_state_dict(value):
                _or_misfit(name, value.load_state_dict, by_name[name])
            elif memo.get(id(by_name[name])) is not value:
                raise Misfit(f"{name} was a {type(by_name[name]).__name__} in the checkpoint")
        saved_parts = [saved for _, saved in self._walk(has_state_dict, details["originals"])]
        _make_up_for_deepcopy(saved_parts, memo)
        for path, (live, saved) in pairs.items():
            if restore := _restorer_for(live):
                _or_misfit(path, restore, live, saved, lambda part: copy.deepcopy(part, memo))
            for name in details["deleted"].get(path, ()):
                vars(live).pop(name, None)
        for path, parts in details["extras"].items():
            for library in libraries.loaded() if path in self._originals else ():
                library.set_extras(self._originals[path], parts)
        return memo

    def _add_original(self, path: str, value: Any) -> None:
        if id(value) not in self._paths and _restorer_for(value):
            # Paths can clash: a dict's key that is an object is named by its position, as `[0]`.
            while path in self._originals:
                path += "'"
            self._paths[id(value)] = path
            self._originals[path] = value
            if _restorer_for(value) is _set_attributes and hasattr(value, "__dict__"):
                self._first_attributes[path] = set(vars(value))
            if extras := _get_extras(value):
                self._first_extras[path] = extras

    def _walk(
        self,
        stops_at: Callable[[Any], bool],
        roots: dict[str, Any] | None = None,
        with_keys: bool = True,
        with_bound: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        """Each object with its first path. It does not go into one that it `stops_at`."""
        queue = deque((self._named if roots is None else roots).items())
        met: dict[int, Any] = {}  # held, lest an id recur
        while queue:
            path, value = queue.popleft()
            if id(value) not in met:
                met[id(value)] = value
                yield path, value
                parts = () if stops_at(value) else _pickled_parts(value, with_keys)
                if with_bound:
                    parts = itertools.chain(parts, _bound_to(value).items())
                queue.extend((path + step, one) for step, one in parts if type(one) not in PLAIN)


def _make_up_for_deepcopy(saved_parts: list[Any], memo: dict[int, Any]) -> None:
    """Deal with the saved parts that `deepcopy` would not link to the live objects by itself."""
    _let_deepcopy_replace_functions()
    # `deepcopy` would copy the generator of a method such as `random.gauss`.
    memo |= {id(generator): generator for generator in names.global_generators()}
    # It refuses a module, which a pickle holds by name.
    memo |= {id(module): module for module in list(sys.modules.values())}
    # A bare object is a marker, which a function's default may share with that one's globals.
    memo |= {id(saved): saved for saved in saved_parts if type(saved) is object}
    # It does not copy a built-in method, such as a list's `append`, which would stay bound to
    # the saved object.
    for saved in filter(_is_builtin_method, saved_parts):
        memo[id(saved)] = getattr(copy.deepcopy(saved.__self__, memo), saved.__name__)
    # Nor does it copy functions, so a closure that the loop has made would still refer to the
    # saved copies. Each is refilled from itself, to point it at the live originals.
    for saved in saved_parts:
        if _is_closure(saved) and id(saved) not in memo:
            _refill_closure(saved, saved, lambda part: copy.deepcopy(part, memo))
        if _is_saved_with_code(saved):
            saved.__defaults__ = copy.deepcopy(saved.__defaults__, memo)
            saved.__kwdefaults__ = copy.deepcopy(saved.__kwdefaults__, memo)


def _let_deepcopy_replace_functions() -> None:
    """Have `deepcopy` look functions up in its memo, as it did before Python 3.14."""
    atomic_types = vars(copy).get("_atomic_types", frozenset())
    function_types = atomic_types & {FunctionType, BuiltinMethodType}
    if function_types:
        copiers = dict.fromkeys(function_types, lambda function, memo: function)
        patches.DEEPCOPY_DISPATCH.apply(copy, vars(copy)["_deepcopy_dispatch"] | copiers)
        patches.DEEPCOPY_ATOMIC_TYPES.apply(copy, atomic_types - function_types)


def _pickled_parts(value: Any, with_keys: bool) -> Iterable[tuple[str, Any]]:
    """Only what its pickle holds: the rest, such as a logger's handlers, may have no pickle."""
    if type(value) in (list, tuple, deque) and PLAIN.issuperset(map(type, value)):
        return ()  # the same as below, and much quicker for a long list of numbers
    if isinstance(value, dict) and with_keys:
        numbered = enumerate(dict.keys(value))
        keys = ((f"<key {place}>", key) for place, key in numbered if not _hashes_by_value(key))
        return itertools.chain(children(value, items=None), keys)
    if isinstance(value, (dict, list, tuple, deque)):
        return children(value, items=None)
    if _is_closure(value):
        return [(f".{name}", part) for name, part in captured(value, defaults=False).items()]
    if not _is_plain_object(value):
        return ()
    if type(getattr(type(value), "__getstate__", None)) is FunctionType:
        state = value.__getstate__()  # mostly a new container, which is no original itself
        return [(f".__getstate__(){step}", part) for step, part in children(state, items=None)]
    return children(value)


def _hashes_by_value(key: Any) -> bool:
    """A copy of such a key does as well, and refilling one from another would change its hash."""
    kind: Any = type(key)
    has_own_equality = kind.__eq__ is not object.__eq__
    return kind in PLAIN or (has_own_equality and _is_plain_object(key))


def _bound_to(value: Any) -> dict[str, Any]:
    """A method's object, a partial's arguments or a lambda's defaults, each by its step."""
    if type(value) is MethodType or _is_builtin_method(value):
        return {".__self__": value.__self__}
    if type(value) is functools.partial:
        keywords = {f".keywords[{name!r}]": part for name, part in value.keywords.items()}
        return {".func": value.func, ".args": value.args, **keywords}
    if _is_saved_with_code(value):
        keywords = {f".{name}": part for name, part in (value.__kwdefaults__ or {}).items()}
        return {".__defaults__": value.__defaults__, **keywords}
    return {}


def _restorer_for(value: Any) -> Restorer | None:
    """None for a value that cannot be changed in place."""
    if has_state_dict(value):
        return lambda live, saved, _: live.load_state_dict(saved.state_dict())
    if isinstance(value, (dict, set, list, deque, bytearray, array.array)):
        return _refill_container
    if _is_closure(value):
        return _refill_closure
    if generators.is_generator(value):
        return lambda live, saved, _: generators.kind_of(live).set_state(
            live, generators.state_of(saved)
        )
    if any(library.can_fill(value) for library in libraries.loaded()):
        return _refill_array
    return _set_attributes if _is_plain_object(value) else None


def has_state_dict(value: Any) -> bool:
    return hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")


def _is_plain_object(value: Any) -> bool:
    """Whether pickle would make an empty one of its class, and then give that its state."""
    kind: Any = type(value)
    if kind is SimpleNamespace:
        return True
    if kind in copyreg.dispatch_table or isinstance(value, (type, enum.Enum)):
        return False
    has_usual_pickle = (kind.__reduce_ex__, kind.__reduce__) == (
        object.__reduce_ex__,
        object.__reduce__,
    )
    sets_state = getattr(kind, "__setstate__", None)
    is_compiled = not (sets_state is None or type(sets_state) is FunctionType)
    has_attributes = hasattr(value, "__dict__") or hasattr(kind, "__slots__")
    is_all_python = all(map(is_heap_type, kind.__mro__[:-1])) and not is_compiled
    return has_usual_pickle and has_attributes and is_all_python


def _refill_container(live: Any, saved: Any, relink: Relink) -> None:
    """Fill a container, emptying it only if need be: a loop over it would lose its place."""
    if isinstance(live, (bytearray, array.array)):
        live[:] = saved
    elif isinstance(live, dict):
        items = relink(list(saved.items()))
        if not _can_keep_keys(live, tuple(key for key, _ in items)):
            live.clear()
        for key, item in items:  # a `Counter` would count the pairs that `update` got
            live[key] = item
    else:
        items = relink(list(saved))
        if not _holds_just(live, items):
            live.clear()
            add_all = live.update if isinstance(live, set) else live.extend
            add_all(items)
    _copy_attributes(live, saved, relink)


def _can_keep_keys(live: dict[Any, Any], keys: tuple[Any, ...]) -> bool:
    """Whether the dict has just these keys. A class of the user's may not let one be set twice."""
    is_standard = type(live) in (dict, OrderedDict, defaultdict, Counter)
    return is_standard and _is_same_item(tuple(live), keys)


def _holds_just(live: Any, items: list[Any]) -> bool:
    """Whether it is a set or a deque with just these items. A list's iterator keeps its place."""
    if type(live) is set and len(live) == len(items):
        members = {member: member for member in live}
        return all(item in members and _is_same_item(members[item], item) for item in items)
    return type(live) is deque and _is_same_item(tuple(live), tuple(items))


def _is_same_item(one: Any, other: Any) -> bool:
    if type(one) is tuple and type(other) is tuple:
        return len(one) == len(other) and all(map(_is_same_item, one, other))
    # Zero equals minus zero, and only their texts tell them apart.
    return one is other or (_is_same_scalar(one, other) and (one != 0 or str(one) == str(other)))


def _refill_array(live: Any, saved: Any, relink: Relink) -> None:
    if (live.shape, live.dtype) != (saved.shape, saved.dtype):
        raise ValueError(
            f"it had {saved.dtype} in the shape {tuple(saved.shape)}, and has {live.dtype} in "
            f"{tuple(live.shape)}"
        )
    if getattr(saved.dtype, "hasobject", False):
        saved = relink(saved.view())
    next(one for one in libraries.loaded() if one.can_fill(live)).fill(live, saved)
    _copy_attributes(live, saved, relink)


def _is_saved_with_code(value: Any) -> bool:
    """Whether it is a function that is not pickled by its name, such as a lambda."""
    return type(value) is FunctionType and not names.is_importable(value)


def _is_closure(value: Any) -> bool:
    """Whether it is a function that is pickled with the variables that it has captured."""
    return _is_saved_with_code(value) and bool(value.__closure__)


def _is_builtin_method(value: Any) -> bool:
    """Whether it is bound to an object. A built-in function has the same type."""
    if type(value) is not BuiltinMethodType:
        return False
    return not (value.__self__ is None or isinstance(value.__self__, ModuleType))


def _refill_closure(live: Any, saved: Any, relink: Relink) -> None:
    values = captured(saved, defaults=False)
    for name, cell in zip(live.__code__.co_freevars, live.__closure__, strict=True):
        if name in values:
            cell.cell_contents = relink(values[name])


def _copy_attributes(live: Any, saved: Any, relink: Relink) -> None:
    """A subclass may have some, as an individual has its fitness."""
    if attributes := getattr(saved, "__dict__", None):
        vars(live).update(relink(attributes))


def _set_attributes(live: Any, saved: Any, relink: Relink) -> None:
    """An attribute that only the live object has stays, since an edit has added it."""
    _, _, state, *_ = saved.__reduce_ex__(4)
    state = relink(state)
    if state and hasattr(type(live), "__setstate__"):
        live.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(live).update(attributes)
    for name, value in slots.items():
        object.__setattr__(live, name, value)


def _get_extras(value: Any) -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    for library in libraries.loaded():
        found |= library.get_extras(value)
    return found


def _is_same_setting(part: Any, first: Any) -> bool:
    """Whether they are the same scalar, or lists of the same scalars."""
    if type(part) is list and type(first) is list:
        return len(part) == len(first) and all(map(_is_same_scalar, part, first))
    return _is_same_scalar(part, first)


def _is_same_scalar(part: Any, first: Any) -> bool:
    return type(part) in PLAIN and type(part) is type(first) and bool(part == first)


def _or_misfit(path: str, put_back: Callable[..., object], *args: Any) -> None:
    try:
        put_back(*args)
    except Exception as error:
        raise Misfit(f"{path} cannot be put back: {error}") from None
