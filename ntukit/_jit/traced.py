"""Traced functions: the inner loops of kernels, written with `Lanes`.

A traced function runs once, in Python, while the kernel that calls it is compiled. Its operations
on `Lanes` and `Buffer`s become part of that kernel. Python's own loops, lists and `if`s leave no
trace, so the loops and branches that must remain come from this module.

Such loops use vectors whatever LLVM thinks of them, and compile much faster than Numba's.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numba.np.numpy_support import as_dtype

from ntukit._jit.lanes import (
    BUILDERS,
    Lanes,
    as_lanes,
    builder,
    constant,
    count_bits,
    llvm_type,
    permute,
    shuffle,
    stack,
)

BYTE_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_CONTEXTS: list[Any] = []  # Numba's, beside `BUILDERS`


def index(value: Any) -> Lanes:
    """Any integer as an int64, which is the dtype of positions and counts."""
    return value.astype(np.int64) if isinstance(value, Lanes) else constant(value, np.int64)


class Buffer:
    """A contiguous array of any shape, as one row of items."""

    def __init__(self, pointer: Any, dtype: Any, shape: Sequence[Lanes]) -> None:
        self.dtype, self.shape = np.dtype(dtype), shape
        self.size: Lanes = functools.reduce(Lanes.__mul__, shape)
        self._pointer = builder().bitcast(pointer, llvm_type(dtype).as_pointer())

    def _at(self, at: Any, count: int) -> Any:
        if _CONTEXTS[-1].enable_boundscheck:
            for end in (index(at), index(at) + count - 1):
                end = end & (2**63 - 1)  # Numba would count a negative one from the end.
                cgutils.do_boundscheck(_CONTEXTS[-1], builder(), end.value, self.size.value)
        item = builder().gep(self._pointer, [index(at).value])
        return builder().bitcast(item, llvm_type(self.dtype, count).as_pointer())

    def load(self, at: Any, count: int = 1) -> Lanes:
        return Lanes(builder().load(self._at(at, count), align=1), self.dtype)

    def store(self, at: Any, values: Any) -> None:
        values = as_lanes(values, self.dtype, len(values) if isinstance(values, Lanes) else 1)
        builder().store(values.value, self._at(at, len(values)), align=1)

    def stream(self, at: Any, values: Lanes) -> None:
        """`store` past the CPU's cache, at a multiple of 16 bytes. End with `fence`."""
        count = 16 // self.dtype.itemsize
        for first in range(0, len(values), count):
            some = shuffle([values], range(first, first + count))
            stored = builder().store(some.value, self._at(at + first, count), align=16)
            stored.set_metadata("nontemporal", builder().module.add_metadata([cgutils.int32_t(1)]))

    @property
    def address(self) -> Lanes:
        return Lanes(builder().ptrtoint(self._pointer, llvm_type(np.int64)), np.int64)

    def load_atomically(self, at: Any) -> Lanes:
        """A 32-bit word. What its writer did before `store_atomically` is then seen too."""
        return Lanes(builder().load_atomic(self._at(at, 1), "acquire", 4), self.dtype)

    def store_atomically(self, at: Any, value: Lanes) -> None:
        builder().store_atomic(value.astype(self.dtype).value, self._at(at, 1), "release", 4)

    def add_atomically(self, at: Any, value: Lanes) -> Lanes:
        """Return what the word was."""
        added = value.astype(self.dtype).value
        return Lanes(builder().atomic_rmw("add", self._at(at, 1), added, "monotonic"), self.dtype)

    def take(self, places: Sequence[Lanes]) -> Lanes:
        """By single loads, since the gather instruction is slow on many CPUs."""
        return stack([self.load(at) for at in places])

    def prefetch(self, at: Lanes, lines: int) -> None:
        """Ask for a few lines of 64 bytes to be brought into the CPU's cache. Any place is safe."""
        first = builder().bitcast(builder().gep(self._pointer, [at.value]), cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # to read, soon, data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(hint.type for hint in hints)])
        function = cgutils.get_or_insert_function(builder().module, kind, "llvm.prefetch.p0i8")
        for line in range(lines):
            builder().call(function, [builder().gep(first, [index(64 * line).value]), *hints])

    def copy_from(self, source: Buffer, count: Any) -> None:
        """As ``array[:count] = source[:count]``, for a count above 0."""
        for each in (self, source):
            each._at(index(count) - 1, 1)  # Checks the bounds, if Numba does.
        size = self.dtype.itemsize
        cgutils.raw_memmove(builder(), self._pointer, source._pointer, index(count).value, size)

    def after(self, first: Any) -> Buffer:
        """As ``array[first:]``."""
        pointer = builder().gep(self._pointer, [index(first).value])
        return Buffer(pointer, self.dtype, [self.size - index(first)])

    def view(self, dtype: Any) -> Buffer:
        size = self.size * self.dtype.itemsize // np.dtype(dtype).itemsize
        return Buffer(self._pointer, dtype, [size])


def fence() -> None:
    builder().fence("seq_cst")


def buffer_at(address: Lanes, dtype: Any, shape: Sequence[Any]) -> Buffer:
    pointer = builder().inttoptr(address.value, cgutils.voidptr_t)
    return Buffer(pointer, dtype, [index(side) for side in shape])


def local_buffer(count: int, dtype: Any) -> Buffer:
    """A small one, on the stack."""
    with builder().goto_entry_block():
        pointer = builder().alloca(ir.ArrayType(llvm_type(dtype), count))
        return Buffer(pointer, dtype, [index(count)])


def lookup_table(values: np.ndarray[Any, Any]) -> Buffer:
    """A constant array, which is compiled into the kernel."""
    kind = types.Array(numba.from_dtype(values.dtype), 1, "C", readonly=True)
    made = _CONTEXTS[-1].make_constant_array(builder(), kind, values.ravel())
    return _from_numba(kind, made)  # type: ignore[no-any-return]


def _chosen_first(byte: Lanes) -> Lanes:
    """The numbers of 8 lanes, with those first whose bits are set."""
    orders = lookup_table(np.argsort(1 - BYTE_BITS, kind="stable").astype(np.uint8))
    return orders.load(8 * byte, 8).astype(np.uint32)


def store_chosen(out: Buffer, at: Lanes, values: Lanes, is_chosen: Lanes) -> Lanes:
    """Store 8 values with the chosen ones first, and return how many those are."""
    byte = index(is_chosen.view(np.uint8))
    out.store(at, permute(values, _chosen_first(byte)))
    return count_bits(byte)


def store_chosen_numbers(out: Buffer, at: Lanes, first: Lanes, is_chosen: Lanes) -> Lanes:
    """The same, and quicker, for the 32 numbers from `first` on. It takes 32 bits too."""
    bits, count = index(is_chosen.view(np.uint32)), index(0)
    for shift in range(0, 32, 8):
        byte = bits >> shift & 255
        out.store(at + count, first + shift + _chosen_first(byte))
        count += count_bits(byte)
    return count


class Variable:
    """Lanes that a loop or a branch may change."""

    def __init__(self, first: Lanes) -> None:
        self._dtype, self._count = first.dtype, len(first)
        self._pointer = cgutils.alloca_once_value(builder(), first.value)

    @property
    def value(self) -> Lanes:
        return Lanes(builder().load(self._pointer), self._dtype)

    @value.setter
    def value(self, new: Any) -> None:
        builder().store(as_lanes(new, self._dtype, self._count).value, self._pointer)


def only_if(condition: Lanes) -> Any:
    """A `with` block that runs if a single bool is true."""
    return builder().if_then(condition.value)


@contextlib.contextmanager
def as_long_as(condition: Callable[[], Lanes]) -> Iterator[None]:
    """A `with` block that is a loop. LLVM neither unrolls nor vectorises it."""
    test, body, end = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(condition().value, body, end)
    builder().position_at_end(body)
    yield
    module = builder().module
    names = ("llvm.loop.unroll.disable", "llvm.loop.disable_nonforced")
    hints = [module.add_metadata([name]) for name in names]
    loop = ir.values.MDValue(module, hints, name=str(len(module.metadata)))
    loop.operands = (loop, *hints)  # LLVM knows a loop's hints by a node that names itself.
    builder().branch(test).set_metadata("llvm.loop", loop)
    builder().position_at_end(end)


def steps(start: Any, stop: Any, step: Any = 1) -> Iterator[Lanes]:
    """As ``range``, upwards. Python runs the body once, so do not `break` out of it."""
    at, stop = Variable(index(start)), index(stop)
    with as_long_as(lambda: at.value < stop):
        yield at.value
        at.value += step


def blocks(total: Any, count: int) -> Iterator[tuple[Lanes, int]]:
    """(position, count) for each whole block of `total` items, then (position, 1) for the rest."""
    whole = index(total) // count * count
    yield from ((at, count) for at in steps(0, whole, count))
    yield from ((at, 1) for at in steps(whole, total))


def _from_numba(kind: Any, value: Any) -> Any:
    kind = types.unliteral(kind)
    if isinstance(kind, types.NoneType):
        return None
    if isinstance(kind, types.Array):
        if kind.layout != "C":
            raise TypeError("a traced function takes contiguous arrays only")
        array = _CONTEXTS[-1].make_array(kind)(_CONTEXTS[-1], builder(), value)
        shape = [Lanes(side, np.int64) for side in cgutils.unpack_tuple(builder(), array.shape)]
        return Buffer(array.data, as_dtype(kind.dtype), shape)
    if isinstance(kind, types.BaseTuple):
        members = map(_from_numba, kind, cgutils.unpack_tuple(builder(), value, len(kind)))
        return kind.instance_class(*members) if hasattr(kind, "fields") else tuple(members)
    return Lanes(value, as_dtype(kind))


def _apart(context: Any, signature: Any, arguments: Any, emit: Callable[[Any], Any]) -> Any:
    """Emit the code into a function of its own, and call that."""
    caller, kinds = builder(), [argument.type for argument in arguments]
    kind = ir.FunctionType(context.get_value_type(signature.return_type), kinds)
    function = ir.Function(caller.module, kind, caller.module.get_unique_name("traced"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    BUILDERS[-1] = ir.IRBuilder(function.append_basic_block())
    builder().ret(emit(function.args))
    return caller.call(function, arguments)


def traced(returns: Any = None, apart: bool = False) -> Callable[[Any], Callable[..., Any]]:
    """Let kernels call a function of `Lanes`, `Buffer`s and tuples of them.

    A call from plain Python compiles it anew in each process, so that is for tests.

    Args:
        returns: The dtype of its result, if it has one.
        apart: Keep it out of line, so that its loops have all of the CPU's registers.
    """
    result = types.none if returns is None else numba.from_dtype(np.dtype(returns))

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.lru_cache(maxsize=None)
        def for_python() -> Any:
            return numba.njit(lambda *arguments: call(*arguments))

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            return (function if BUILDERS else for_python())(*arguments)

        def typer(*_: Any) -> Any:
            return result

        def generate(context: Any, llvm_builder: Any, signature: Any, arguments: Any) -> Any:
            def emit(values: Any) -> Any:
                given = function(*map(_from_numba, signature.args, values))
                return as_lanes(given, returns).value if returns else context.get_dummy_value()

            _CONTEXTS.append(context)
            BUILDERS.append(llvm_builder)
            try:
                if apart and not context.enable_boundscheck:  # Only a kernel can raise an error.
                    return _apart(context, signature, arguments, emit)
                return emit(arguments)
            finally:
                del _CONTEXTS[-1], BUILDERS[-1]

        typer.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        type_callable(call)(lambda _: typer)
        lower_builtin(call, types.VarArg(types.Any))(generate)
        return call

    return decorate


@traced()
def copy_items(target: Buffer, source: Buffer, count: Lanes) -> None:
    """`copy_from` for kernels. The two may overlap."""
    target.copy_from(source, count)
