"""PyTorch."""

import ctypes
import itertools
import struct
from collections.abc import Iterable
from typing import Any

import torch

from hpcrun.integrations.base import Contents, ForkHazard, GeneratorKind, GlobalGenerator, Library, Parts, twister_words

_DEFAULT_SEED = torch.Generator().initial_seed()
_LOW_64_BITS = (1 << 64) - 1
# The start of a CPU generator's state: its seed and position, then the twister's words. Saved models hold these
# bytes, so PyTorch keeps their layout.
_POSITION_BYTES = 24
_WORDS = struct.Struct("624Q")


class _Generators(GeneratorKind):
    """States are bytes, so that a checkpoint opens where PyTorch is not installed."""

    types = (torch.Generator,)
    since_rules = 2
    saved_unasked = True  # a DataLoader holds its generator, and is seldom part of the state

    def is_own_stream(self, generator: Any) -> bool:
        return all(generator is not other for other in (torch.default_generator, *torch.cuda.default_generators))

    def seed_of(self, generator: Any) -> int | None:
        return None if (seed := generator.initial_seed()) == _DEFAULT_SEED else int(seed)

    def reseed(self, generator: Any, seed: int) -> None:
        generator.manual_seed(seed & _LOW_64_BITS)
        if generator.device.type == "cpu":  # where that uses only 32 bits, which would give some evaluations one stream
            state = bytearray(self.get_state(generator))
            _WORDS.pack_into(state, _POSITION_BYTES, *twister_words(seed))
            self.set_state(generator, state)

    def get_state(self, generator: Any) -> Any:
        state = generator.get_state()
        return ctypes.string_at(state.data_ptr(), len(state))  # PyTorch can be installed without NumPy

    def set_state(self, generator: Any, state: Any) -> None:
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


class _Global(GlobalGenerator):
    """The CPU's, then each GPU's once CUDA has started. Seeding must not start it, or no fork would work."""

    name = "torch"
    since_rules = 2

    def seed(self, seed: int) -> None:
        _GENERATORS.reseed(torch.default_generator, seed)
        if torch.backends.cuda.is_built():
            torch.cuda.manual_seed_all(seed & _LOW_64_BITS)  # which waits until CUDA starts

    def get_state(self) -> Any:
        return [_GENERATORS.get_state(one) for one in (torch.default_generator, *torch.cuda.default_generators)]

    def set_state(self, state: Any) -> None:
        if len(state) > 1 and torch.cuda.is_available():
            torch.cuda.init()  # now, since the seeds that wait for it would overwrite these states
        for generator, its in zip((torch.default_generator, *torch.cuda.default_generators), state, strict=False):
            _GENERATORS.set_state(generator, its)


_GENERATORS = _Generators()


class Torch(Library):
    global_generator = _Global()
    generators = _GENERATORS

    def fork_hazard(self) -> ForkHazard | None:
        return ForkHazard("CUDA", ("torch",)) if torch.cuda.is_initialized() else None  # or ROCm, under that name

    def get_options(self) -> dict[str, Any]:
        return {
            "dtype": str(torch.get_default_dtype()).removeprefix("torch."),
            "threads": torch.get_num_threads(),
            "gradients": torch.is_grad_enabled(),
            "deterministic": torch.are_deterministic_algorithms_enabled(),
            "only_warns": torch.is_deterministic_algorithms_warn_only_enabled(),
            "cudnn": (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark),
        }

    def set_options(self, options: dict[str, Any]) -> None:
        torch.set_default_dtype(getattr(torch, options["dtype"]))
        torch.set_num_threads(options["threads"])
        torch.set_grad_enabled(options["gradients"])
        if options["deterministic"]:  # the call imports the compiler, which takes a second
            torch.use_deterministic_algorithms(True, warn_only=options["only_warns"])
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = options["cudnn"]

    def is_array(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.layout == torch.strided

    def elements(self, array: Any) -> Parts | None:
        indices = itertools.product(*map(range, array.shape))
        steps = ((str(list(index)), array[index].item()) for index in indices)
        return Parts(f"{array.dtype} tensor of shape {tuple(array.shape)}", steps) if array.shape else None

    def contents(self, array: Any) -> Contents:
        raw = array.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()  # its pickle holds its address
        return Contents(b"P", (str(array.dtype), tuple(array.shape), raw))

    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        if issubclass(type(value), torch.nn.Module):
            public = {name: part for name, part in vars(value).items() if name[0] != "_" and name != "training"}
            held = public | value._parameters | value._buffers | value._modules
            return [(f".{name}", part) for name, part in held.items()]
        if not issubclass(type(value), torch.Tensor):
            return None
        try:
            return [("", value.detach().numpy())]
        except (TypeError, RuntimeError, ValueError):  # on a GPU, say; then count the operations in place
            return [] if value.is_inference() else [(" ", value._version)]


LIBRARY = Torch()
