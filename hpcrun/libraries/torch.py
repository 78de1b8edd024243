"""PyTorch."""

import contextlib
import ctypes
import functools
import operator
import os
import struct
import warnings
from collections.abc import Iterable
from typing import Any

import torch

from hpcrun.libraries import torch_storage
from hpcrun.libraries.base import (
    Contents,
    ForkHazard,
    GeneratorKind,
    GlobalGenerator,
    Library,
    Parts,
    indices_of,
    twister_words,
)
from hpcrun.libraries.requirements import Requirements
from hpcrun.system import processes

_DEFAULT_SEED = torch.Generator().initial_seed()
_LOW_64_BITS = (1 << 64) - 1
# The start of a CPU generator's state: its seed and position, then the twister's words. Saved
# models hold these bytes, so PyTorch keeps their layout.
_POSITION_BYTES = 24
_WORDS = struct.Struct("624Q")
_SUMMARY_STEP = " "  # marks a part that summarises the whole value; see `Library.changing_parts`
_MATMUL_PRECISION = "float32_matmul_precision"
# The settings that choose a kernel or its precision. All but one are in `torch.backends`.
# To set one may change those after it, so the older and the more general ones come first.
_KERNEL_SETTINGS = (
    "cuda.matmul.allow_tf32",
    _MATMUL_PRECISION,
    "cudnn.allow_tf32",
    "mkldnn.allow_tf32",
    "fp32_precision",
    "cudnn.fp32_precision",
    "cuda.matmul.fp32_precision",
    "cudnn.conv.fp32_precision",
    "cudnn.rnn.fp32_precision",
    "mkldnn.matmul.fp32_precision",
    "mkldnn.conv.fp32_precision",
    "mkldnn.rnn.fp32_precision",
    "cuda.matmul.allow_fp16_accumulation",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cudnn.enabled",
    "cudnn.deterministic",
    "cudnn.benchmark",
    "mkldnn.enabled",
    "mkldnn.deterministic",
)
_ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn")


class _Generators(GeneratorKind):
    """PyTorch's generator objects.

    Their states are given as bytes, so that a checkpoint opens where PyTorch is not installed.
    """

    types = (torch.Generator,)
    since_rules = 2
    # A DataLoader holds its generator, and scripts seldom put a DataLoader into their checkpoints.
    saved_unasked = True

    def is_own_stream(self, generator: Any) -> bool:
        of_xpus = getattr(_xpu(), "default_generators", ())
        defaults = (torch.default_generator, *torch.cuda.default_generators, *of_xpus)
        return all(generator is not other for other in defaults)

    def seed_of(self, generator: Any) -> int | None:
        return None if (seed := generator.initial_seed()) == _DEFAULT_SEED else int(seed)

    def reseed(self, generator: Any, seed: int) -> None:
        generator.manual_seed(seed & _LOW_64_BITS)
        # On the CPU `manual_seed` uses only 32 bits, so some evaluations would get the same stream.
        if generator.device.type == "cpu":
            state = bytearray(self.get_state(generator))
            _WORDS.pack_into(state, _POSITION_BYTES, *twister_words(seed))
            self.set_state(generator, state)

    def get_state(self, generator: Any) -> Any:
        state = generator.get_state()
        return ctypes.string_at(state.data_ptr(), len(state))  # NumPy may not be installed

    def set_state(self, generator: Any, state: Any) -> None:
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


class _Global(GlobalGenerator):
    """PyTorch's default generators: the CPU's, and each GPU's once CUDA has started.

    Seeding must not start CUDA, or no fork would work.
    """

    name = "torch"
    since_rules = 2

    def seed(self, seed: int) -> None:
        _GENERATORS.reseed(torch.default_generator, seed)
        if torch.backends.cuda.is_built():
            # PyTorch puts this off until CUDA starts.
            torch.cuda.manual_seed_all(seed & _LOW_64_BITS)

    def get_state(self) -> Any:
        return [
            _GENERATORS.get_state(generator)
            for generator in (torch.default_generator, *torch.cuda.default_generators)
        ]

    def set_state(self, state: Any) -> None:
        if len(state) > 1 and torch.cuda.is_available():
            # Start CUDA first. The seeds that PyTorch has put off until then would otherwise
            # overwrite these states.
            torch.cuda.init()
        for generator, saved in zip(
            (torch.default_generator, *torch.cuda.default_generators), state, strict=False
        ):
            _GENERATORS.set_state(generator, saved)


_GENERATORS = _Generators()


class Torch(Library):
    requires = Requirements(
        oldest=(2, 0),
        names=(
            ":cuda.default_generators",
            ":cuda._is_in_bad_fork",
            ":Tensor._version",
            ":TypedStorage._untyped_storage",
            ":nn.Module._parameters",
            ":nn.Module._buffers",
            ":nn.Module._modules",
        ),
    )
    global_generator = _Global()
    generators = _GENERATORS

    def fork_hazard(self) -> ForkHazard | None:
        if torch.cuda.is_initialized():
            return ForkHazard("CUDA", ("torch",))  # ROCm goes by that name too
        has_xpu = getattr(torch._C, "_has_xpu", False)
        if has_xpu and _xpu().is_initialized():
            return ForkHazard("XPU", ("torch",))
        # Once the script has merely asked whether there is a GPU, a forked process cannot use the
        # GPU, but can still use PyTorch on the CPU. So the two hazards below list no packages: a
        # function that cannot be sent to a fresh worker is then forked with a warning, and not
        # refused. For NVIDIA's GPUs, `cuda_hazard` in native.py notices that the script has asked.
        if torch.version.hip and _is_lost_in_a_fork(torch.cuda):
            return ForkHazard("ROCm", ())
        if has_xpu and _is_lost_in_a_fork(_xpu()):
            return ForkHazard("XPU", ())
        return None

    def get_options(self) -> dict[str, Any]:
        return {
            "dtype": str(torch.get_default_dtype()).removeprefix("torch."),
            "threads": torch.get_num_threads(),
            "gradients": torch.is_grad_enabled(),
            "deterministic": torch.are_deterministic_algorithms_enabled(),
            "only_warns": torch.is_deterministic_algorithms_warn_only_enabled(),
            "kernels": _kernel_settings(),
            "attention": _attention_kernels(),
        }

    def set_options(self, options: dict[str, Any]) -> None:
        torch.set_default_dtype(getattr(torch, options["dtype"]))
        torch.set_num_threads(options["threads"])
        torch.set_grad_enabled(options["gradients"])
        is_deterministic = options["deterministic"]
        # The call is made only where it is needed, since it imports the compiler in about a second.
        if is_deterministic or torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(is_deterministic, warn_only=options["only_warns"])
        for name, value in options["kernels"].items():
            if _kernel_settings().get(name) != value:
                _set_kernel_setting(name, value)
        for name in options["attention"].keys() & _attention_kernels().keys():
            getattr(torch.backends.cuda, f"enable_{name}_sdp")(options["attention"][name])

    def is_array(self, value: Any) -> bool:
        # A lazy module's parameter has no elements until the module's first call.
        is_tensor = isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)
        # A meta tensor has no elements either, and a nested one has no single shape.
        return (
            is_tensor and value.layout == torch.strided and not (value.is_meta or value.is_nested)
        )

    def elements(self, array: Any) -> Parts | None:
        indices = indices_of(tuple(array.shape))
        steps = ((str(list(index)), array[index].item()) for index in indices)
        if not array.shape:
            return None
        return Parts(f"{array.dtype} tensor of shape {tuple(array.shape)}", steps)

    def contents(self, array: Any) -> Contents:
        # Its bytes count, and not its pickle, which holds its address.
        # A conjugated or negated view has only a flag for that, until it is resolved.
        flat = array.detach().cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
        if flat.stride() != (1,):  # with one element or none, any stride counts as contiguous
            flat = flat.clone(memory_format=torch.contiguous_format)
        raw = flat.view(torch.uint8).numpy()
        return Contents(b"P", (str(array.dtype), tuple(array.shape), raw))

    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        """What to watch of a module or a tensor, to notice that an evaluation changes it.

        A module keeps its parameters, buffers and submodules in private attributes, which would
        not be watched otherwise. A tensor is watched as the NumPy array that shares its memory.
        That array stands for the tensor itself, so the step that leads to it is empty.
        """
        if issubclass(type(value), torch.nn.Module):
            public = {
                name: part
                for name, part in vars(value).items()
                if name[0] != "_" and name != "training"
            }
            held = public | value._parameters | value._buffers | value._modules
            return [(f".{name}", part) for name, part in held.items()]
        if not issubclass(type(value), torch.Tensor):
            return None
        try:
            return [("", value.detach().numpy())]
        except (TypeError, RuntimeError, ValueError):
            # The tensor may be on a GPU. Watch `_version`, its count of operations in place.
            return [] if value.is_inference() else [(_SUMMARY_STEP, value._version)]

    def reduced_in_pieces(self, value: Any) -> tuple[Any, ...] | None:
        """Pickle a tensor's storage a piece at a time, since PyTorch would copy all of it."""
        return torch_storage.reduced(value)

    def can_fill(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def fill(self, array: Any, saved: Any) -> None:
        array.data.copy_(saved.data)

    def get_extras(self, value: Any) -> dict[Any, Any]:
        """A tensor's gradient, or a module's gradients, frozen parameters and plain attributes.

        Gradients may be summed over batches, and the attributes hold modes, counters and sums. Each
        key is the path to a parameter or a submodule, and an attribute's name.
        """
        if isinstance(value, torch.Tensor):
            return {("", "grad"): value.grad} if value.is_leaf else {}
        if not isinstance(value, torch.nn.Module):
            return {}
        parts = {(path, "grad"): one.grad for path, one in value.named_parameters()}
        parts |= {
            (path, "requires_grad"): one.requires_grad for path, one in value.named_parameters()
        }
        for path, module in value.named_modules():
            for name, part in vars(module).items():
                is_public_data = not name.startswith("_") and _is_data(part)
                if type(part) in (bool, int, float, str) or is_public_data:
                    # A list is copied, so that a later call can show whether it has changed.
                    parts[path, name] = list(part) if type(part) is list else part
            for name in getattr(module, "_non_persistent_buffers_set", ()):
                if _is_data(buffer := module._buffers.get(name)):
                    parts[path, name] = buffer
        return parts

    def set_extras(self, value: Any, parts: dict[Any, Any]) -> None:
        owners = {"": value}
        if isinstance(value, torch.nn.Module):
            owners = dict(value.named_modules()) | dict(value.named_parameters())
        for (path, name), part in parts.items():
            if path not in owners:  # an edit has removed it
                continue
            # Data that is right already stays the same object, since the script may hold it too.
            if name == "grad" or not _is_equal_data(getattr(owners[path], name, None), part):
                setattr(owners[path], name, part)


def _is_data(value: Any) -> bool:
    """Whether it is a plain tensor, or a list of numbers or of those, as a metric's state is."""
    if type(value) is list:
        return all(type(item) in (int, float) or _is_data(item) for item in value)
    # A tensor that was computed from parameters is computed anew by the next forward pass.
    return type(value) is torch.Tensor and not value.requires_grad and LIBRARY.is_array(value)


def _is_equal_data(live: Any, saved: Any) -> bool:
    if type(live) is not type(saved):
        return False
    if type(live) is list:
        return len(live) == len(saved) and all(map(_is_equal_data, live, saved))
    if type(live) is torch.Tensor:
        is_alike = (live.dtype, live.device) == (saved.dtype, saved.device)
        return is_alike and torch.equal(live, saved)
    return bool(live == saved)


def _kernel_settings() -> dict[str, Any]:
    """The values of those `_KERNEL_SETTINGS` that can be read.

    A version of PyTorch may lack one. And it refuses to read an older setting for TF32 that the
    newer ones, named `fp32_precision`, contradict.
    """
    found = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some versions deprecate the older settings
        for name in _KERNEL_SETTINGS:
            with contextlib.suppress(AttributeError, RuntimeError):
                if name == _MATMUL_PRECISION:
                    found[name] = torch.get_float32_matmul_precision()
                else:
                    found[name] = operator.attrgetter(name)(torch.backends)
    return found


def _set_kernel_setting(name: str, value: Any) -> None:
    if name == _MATMUL_PRECISION:
        torch.set_float32_matmul_precision(value)
        return
    *path, attribute = name.split(".")
    with contextlib.suppress(AttributeError):  # this node's version may lack it
        # Programs are meant to set these, so this is no patch.
        settings = functools.reduce(getattr, path, torch.backends)
        setattr(settings, attribute, value)


def _attention_kernels() -> dict[str, bool]:
    """Whether each kernel of `scaled_dot_product_attention` that this version has is enabled."""
    return {
        name: is_enabled()
        for name in _ATTENTION_KERNELS
        if (is_enabled := getattr(torch.backends.cuda, f"{name}_sdp_enabled", None))
    }


def _xpu() -> Any:
    return getattr(torch, "xpu", None)  # from PyTorch 2.3 on


def _is_lost_in_a_fork(device: Any) -> bool:
    """Whether PyTorch would refuse this kind of device to a forked process.

    Only a forked process can find that out, so this forks one to ask.
    """
    reading, writing = os.pipe()
    with open(reading, "rb") as answer:
        with open(writing, "wb", buffering=0) as pipe:
            child = os.fork()
            if child == 0:
                try:
                    pipe.write(bytes([device._is_in_bad_fork()]))
                finally:
                    os._exit(0)
        is_lost = answer.read(1) == bytes([True])
    processes.reap(child, wait=True)
    return is_lost


LIBRARY = Torch()
