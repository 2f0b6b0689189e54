"""Compiling a function: trace it once for each signature, and keep the tape and its program."""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from lowering.runtime.client import Device, devices
from lowering.runtime.compile.executable import compile_text
from lowering.runtime.compile.options import UserOptions
from lowering.runtime.formats import without_layout
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import SingleDeviceSharding
from plax._base.options import options
from plax._base.tracebacks import hide_our_frames, public
from plax._core.array import Array
from plax._core.buffers import check_moves
from plax._core.operation import check_may_run, fresh
from plax._core.program import Program
from plax._core.references import Ref
from plax._core.trace import current_trace
from plax._core.transfer_guard import is_guarded
from plax._sharding.constraints import with_shardings
from plax._sharding.keywords import spec_in
from plax._staging.functions import check_callable, name_of, wrapping
from plax._staging.references import check_unaliased
from plax._staging.selection import Selection, select_parameters
from plax._staging.signature import Signature
from plax._staging.traced import Traced
from plax._transforms.jit.cache import InAxes, TapeCache
from plax._transforms.jit.compiler_options import as_user_options, check_inner_call, taking_over
from plax._transforms.jit.donation import warn_if_unusable
from plax._transforms.jit.fast_path import CALLS_BEFORE_SPECIALIZING, AnyRunner, FastPath
from plax._transforms.jit.inspection import shapes_of
from plax._transforms.jit.references import PureCall, ReferenceRunner, forward_uses
from plax._transforms.jit.stages import Lowered, Recorded, TracedCall
from plax.errors import ArgumentError, ShardingError
from txpr.lists import chosen, merge, others

# So that `jit(f)(x)` in a loop traces once, though each `jit(f)` is a new object. Only for plain
# functions: two callable objects may be equal and yet compute differently.
_caches: weakref.WeakKeyDictionary[types.FunctionType, TapeCache] = weakref.WeakKeyDictionary()


class _OfWrapped:
    """The `__signature__` of a `Jitted`, which `inspect` would otherwise take for a built-in."""

    def __get__(self, jitted: Any, owner: type) -> inspect.Signature | None:
        try:
            return None if jitted is None else inspect.signature(jitted.__wrapped__)
        except (TypeError, ValueError):  # some built-in functions have no signature
            return None


class Jitted:
    """A function that is compiled on its first call with each signature."""

    __signature__ = _OfWrapped()

    def __init__(
        self,
        fun: Callable[..., Any],
        static: Selection,
        donated: Selection,
        cache: TapeCache,
        device: Device | None = None,
        user_options: UserOptions = (),
    ) -> None:
        self._fun = fun
        self._static = static
        self._donated = donated
        self._cache = cache
        self._device = device
        self._user_options = user_options
        self._fast_path = cache.fast_paths.setdefault(
            (static, donated, device, user_options), FastPath(static, bool(donated))
        )
        self._transforms: dict[Hashable, Jitted] = {}
        wrapping(fun, self)

    if TYPE_CHECKING:

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    else:  # so that a specialized function is reached with no frame of Python in between
        __call__ = property(operator.attrgetter("_entry"))

    def _look_up(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            key = None
            if current_trace() is None:
                key, runner, arrays = self._fast_path.find(args, kwargs)
                if runner is not None:
                    runner.calls = calls = runner.calls + 1
                    # Again at each power of two, as another signature may have displaced it since.
                    if calls >= CALLS_BEFORE_SPECIALIZING and calls.bit_count() == 1:
                        self._specialize(runner, args, kwargs, arrays)
                    return runner.run(arrays)
            return self._slow_path(Signature("jit", self._fun, self._static, args, kwargs), key)
        except Exception as error:
            hide_our_frames(error)
            raise

    # What a call runs. An instance overrides it with the function for its most frequent signature.
    _entry: Callable[..., Any] = _look_up

    def _specialize(
        self,
        runner: AnyRunner,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        arrays: Sequence[Array],
    ) -> None:
        if entry := self._fast_path.specialized(runner, args, kwargs, arrays, self._look_up):
            self._fast_path.specialized_callers.add(self)
            self._entry = entry

    def _slow_path(self, call: Signature, key: Hashable) -> Any:
        """Find or make the tape, and record a call of it or else run it.

        The fast path will then know the call by `key`.
        """
        if options.disable_jit:
            return call.call_with(fresh(call.arrays))
        traced, is_kept = self._cache.traced(call)
        traced.check_integers(call.arrays)
        if (trace := current_trace()) is not None or traced.captured:
            if self._user_options and trace is not None:
                check_inner_call(traced.tape.name, self._user_options, trace)
            check_unaliased(repr(self), call.refs, call.ref_names, traced.uses)
            return self._cache.record(traced, call)
        check_may_run(traced.tape.name)
        runner = self._runner(call, traced)
        if is_guarded():  # then every call must come this way
            check_moves(call.arrays, self._device or call.device_or_mesh)
        elif is_kept and key is not None:
            self._fast_path.remember(key, runner, call)
        leaves: list[Any] = [*call.refs, *call.arrays]
        return runner.run(leaves)

    def _runner(self, call: Signature, traced: Traced) -> AnyRunner:
        cache, device, user_options = self._cache, self._device, self._user_options
        if not (call.refs or traced.uses):
            program = self._program(call, traced).with_options(user_options)
            return cache.runner(traced, program, call.arrays)
        donated = call.leaf_positions(self._donated)
        find = cache.program_finder(call, forward_uses(traced))

        def prepare(refs: Sequence[Ref], arrays: Sequence[Array]) -> Callable[..., Any]:
            pure = PureCall.of(traced, refs, arrays, donated)
            program = pure.program(device, find).with_options(user_options)
            return cache.runner(pure.traced, program, pure.operands).run

        return ReferenceRunner(traced, call.ref_names, prepare)

    def _program(self, call: Signature, traced: Traced) -> Program:
        """The program that runs `traced` on the arrays of `call`."""
        donated = traced.donations.get(self._donated)
        if donated is None:
            donated = traced.donations[self._donated] = call.leaf_positions(self._donated)
            if donated:
                warn_if_unusable(call, traced, donated)
        find = self._cache.program_finder(call)
        return find(traced.tape, call.arrays, self._device or call.device_or_mesh, donated)

    @public
    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Trace and lower the function, without compiling or running it.

        Args:
            *args, **kwargs: The arguments of a call. A `ShapeDtypeStruct` may stand for an array.

        Returns:
            A `Lowered`, whose `as_text` gives the StableHLO and whose `compile` gives the
            executable.
        """
        return self.trace(*args, **kwargs).lower()

    @public
    def trace(self, /, *args: Any, **kwargs: Any) -> Recorded:
        """Trace the function: the first half of `lower`.

        Args:
            *args, **kwargs: The arguments of a call. A `ShapeDtypeStruct` may stand for an array.

        Returns:
            A `Traced`, which has the `tape`.
        """
        call = Signature("jit", self._fun, self._static, args, kwargs, is_abstract=True)
        traced, _ = self._cache.traced(call)
        donated = call.leaf_positions(self._donated)
        known = TracedCall.of(call, traced, donated, self._user_options, self._device)
        again = functools.partial(self.trace, *args, **kwargs)
        if traced.uses:
            find = self._cache.program_finder(call, forward_uses(traced))
            return Recorded(known, lambda: known.pure.program(self._device, find), again)
        return Recorded(known, lambda: self._program(call, traced), again)

    @public
    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The shapes and dtypes of the result, without computing it.

        Args:
            *args, **kwargs: The arguments of a call, the static ones too. A `ShapeDtypeStruct` may
                stand for an array.

        Returns:
            The result, with a `ShapeDtypeStruct` for each array.
        """
        call = Signature("jit", self._fun, self._static, args, kwargs, is_abstract=True)
        return shapes_of(self._cache.traced(call)[0], call, self._device)

    def clear_cache(self) -> None:
        """Forget the tapes and programs of this function."""
        self._cache.clear()
        compile_text.cache_clear()  # which would keep their executables; others' stay with them

    def _cache_size(self) -> int:
        """How many signatures have been traced. Programs ask JAX for it under this name."""
        return self._cache.count()

    def __deepcopy__(self, memo: Any) -> Jitted:
        return self

    def __reduce__(self) -> Any:
        """By its name if that can be imported, and otherwise as its function, without programs."""
        name = getattr(self, "__qualname__", "")
        found: Any = None if self.__module__ == "__main__" else sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            return name
        selections = self._static, self._donated
        return Jitted, (self._fun, *selections, self._cache, self._device, self._user_options)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"jit({name_of(self._fun)})"


def transform_of(
    fun: Callable[..., Any],
    wrapper: Callable[..., Any],
    key: Hashable,
    in_axes: InAxes | None = None,
) -> Callable[..., Any]:
    """`wrapper`, the transform of `fun` that `key` describes; jitted if `fun` is.

    This is what makes `grad(jit(f))` one executable: it is `jit(grad(jit(f)))`. A transform that
    maps over axes of the arguments gives its `in_axes`.
    """
    if not isinstance(fun, Jitted):
        return wrapping(fun, public(wrapper))
    if key not in fun._transforms:
        cache = fun._cache.for_transform(key, in_axes)
        transformed = wrapping(fun, taking_over(fun._user_options, wrapper))
        fun._transforms[key] = Jitted(
            transformed, fun._static, Selection(), cache, fun._device, fun._user_options
        )
    return fun._transforms[key]


def _selection(fun: Callable[..., Any], role: str, numbers: Any, names: Any) -> Selection:
    return select_parameters(fun, role, numbers, names, numbers is not None and names is not None)


def _check_shardings(shardings: Sequence[Any], device: Device | None) -> None:
    if device is not None and shardings:
        raise ArgumentError("jit: the shardings say where it runs, so give no device or backend.")
    for spec in map(spec_in, shardings):
        if None in spec.dims:
            raise ShardingError(
                f"jit: in_shardings and out_shardings cannot be UNCONSTRAINED, got {spec}.\n"
                "Give None for the array, or use lax.with_sharding_constraint inside."
            )


def _chosen_device(device: Device | None, backend: str | None) -> Device | None:
    if device is None:
        return devices(backend)[0] if backend else None
    if not isinstance(device, Device):
        raise ArgumentError(f"jit: {device!r:.60} is not among plax.devices().")
    if backend:
        raise ArgumentError("jit: give a device or a backend, not both.")
    return device


def _dynamic_axes(fun: Callable[..., Any], given: Any, buckets: Any) -> Any:
    """The option `dynamic_axes`, which the process may have turned on for all but plax's own."""
    if given is None and options.dynamic_axes:
        return None if str(getattr(fun, "__module__", "")).startswith("plax.") else "auto"
    if given is None and buckets is not None:
        raise ArgumentError("jit: buckets needs dynamic_axes, which says what to pad to them.")
    return given


def _key_of(shardings: Any) -> Hashable:
    leaves, structure = registry.flatten(shardings)
    return tuple(leaves), structure


def _with_shardings(
    fun: Callable[..., Any], static: Selection, ins: Any, outs: Any
) -> Callable[..., Any]:
    """`fun`, with its arguments constrained to the shardings `ins` and its result to `outs`."""
    ins = tuple(ins) if isinstance(ins, list) else ins

    def constrained(*args: Any, **kwargs: Any) -> Any:
        is_static = [i in static.among(len(args)) for i in range(len(args))]
        if all(is_static) and (names := kwargs.keys() - static.names) and registry.flatten(ins)[0]:
            raise ShardingError(
                f"jit: in_shardings is for positional arguments, and this call has only "
                f"{sorted(names)}.\nPass them by position."
            )
        arrays = with_shardings(tuple(others(args, is_static)), ins, "jit: in_shardings", "args")
        result = fun(*merge(is_static, chosen(args, is_static), arrays), **kwargs)
        return with_shardings(result, outs, "jit: out_shardings", "result")

    return wrapping(fun, constrained)


class _Options(TypedDict, total=False):
    in_shardings: Any
    out_shardings: Any
    static_argnums: int | Sequence[int] | None
    static_argnames: str | Iterable[str] | None
    donate_argnums: int | Sequence[int] | None
    donate_argnames: str | Iterable[str] | None
    dynamic_axes: Any
    buckets: Iterable[int] | Callable[[int], int] | None
    inline: bool
    keep_unused: bool
    device: Device | None
    backend: str | None
    compiler_options: Mapping[str, Any] | None


@overload
def jit(fun: Callable[..., Any], **options: Unpack[_Options]) -> Jitted: ...
@overload
def jit(**options: Unpack[_Options]) -> Callable[[Callable[..., Any]], Jitted]: ...
@public
def jit(
    fun: Callable[..., Any] | None = None,
    *,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    inline: bool = False,
    keep_unused: bool = False,
    device: Device | None = None,
    backend: str | None = None,
    compiler_options: Mapping[str, Any] | None = None,
    dynamic_axes: Any = None,
    buckets: Iterable[int] | Callable[[int], int] | None = None,
) -> Any:
    """Compile a function with XLA, once for each combination of shapes, dtypes and static values.

    The Python of `fun` runs only when it is traced, on arrays that have a shape and a dtype but no
    values. So it cannot branch on them with `if`, and its side effects happen only then. The
    program runs where its arguments are, unless `device`, `backend` or shardings say otherwise.

    Args:
        fun: A function of pytrees of arrays and numbers. Without it, `jit` gives a decorator.
        in_shardings: Shardings for the positional arguments that are not static: one for all, or a
            pytree prefix. None leaves an argument as it is.
        out_shardings: Likewise for the result. None leaves the choice to the compiler.
        static_argnums, static_argnames: The positions and the names of arguments that stay ordinary
            Python values while `fun` is traced. They must be hashable, and each new value compiles
            again. If only one of the two is given, the other follows from the signature.
        donate_argnums, donate_argnames: The positions and the names of arguments that give their
            memory to the results. Using one after the call is an error.
        inline, keep_unused: These change nothing: XLA always gets inner calls inlined, and all
            arguments.
        device: The device to run on.
        backend: A platform, such as "cpu", on whose first device to run.
        compiler_options: XLA's flags by name, such as `{"xla_dump_to": folder}`, for this function
            and its `grad` or `vmap`. A function that has any cannot be called in another `jit`.
        dynamic_axes: The axes whose size may vary without a compilation for each size. Give an
            entry for each argument, or a dict by their names: None, an axis, a tuple of axes, or
            a pytree prefix of those. "auto" takes the axes whose size has been seen to change.
            They are padded and masked, and the results have their true shapes and values.
        buckets: The sizes to pad those axes to, or a function from a size to its bucket. By
            default, and above the largest, there are one or two for each doubling.

    Returns:
        A function with the parameters and the result of `fun`. Its method `lower` shows what is
        compiled.

    Examples:
        >>> import plax
        >>> power = plax.jit(lambda x, n: x**n, static_argnums=1)
        >>> print(power(2.0, 3))
        8.0
    """

    def decorate(fun: Callable[..., Any]) -> Jitted:
        check_callable(fun, "jit")
        user_options = as_user_options(compiler_options, "jit")
        static = _selection(fun, "static", static_argnums, static_argnames)
        donated = _selection(fun, "donate", donate_argnums, donate_argnames)
        if both := (static.names & donated.names) or (static.positions & donated.positions):
            raise ArgumentError(
                f"jit: the argument {next(iter(both))} cannot be static and donated."
            )
        cache, chosen_device = TapeCache(), _chosen_device(device, backend)
        if isinstance(fun, types.FunctionType):
            cache = _caches.setdefault(fun, cache)
        if in_shardings is not None or out_shardings is not None:
            cache = cache.transformed.setdefault(
                _key_of((in_shardings, out_shardings)), TapeCache()
            )
            given = registry.flatten((in_shardings, out_shardings))[0]
            shardings = [without_layout(x, "jit") for x in given]
            _check_shardings(shardings, chosen_device)
            single = [x.device_list[0] for x in shardings if isinstance(x, SingleDeviceSharding)]
            chosen_device = chosen_device or (single[0] if single else None)
            fun = _with_shardings(fun, static, in_shardings, out_shardings)
        if (axes := _dynamic_axes(fun, dynamic_axes, buckets)) is not None:
            dynamic = importlib.import_module("plax._transforms.jit.dynamic.cache")
            cache = dynamic.dynamic_cache(cache, axes, buckets)
        return Jitted(fun, static, donated, cache, chosen_device, user_options)

    return public(decorate) if fun is None else decorate(fun)
