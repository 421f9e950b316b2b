"""The few operations that Numba cannot express, written in portable LLVM IR."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def call_address(_typing: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of word-sized integers.

    A ctypes function would defeat the cache as a global and be typed anew on every call as an
    argument; its address is a plain integer.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = context.get_value_type(types.intp)
        words = [
            context.cast(builder, builder.extract_value(args[1], i), kind, types.intp)
            for i, kind in enumerate(arguments)
        ]
        function = ir.FunctionType(word, [word] * len(words))
        return builder.call(builder.inttoptr(args[0], function.as_pointer()), words)

    return types.intp(types.intp, arguments), generate


def _make_array(context: Any, builder: Any, kind: Any, pointer: Any, count: Any) -> Any:
    array, item = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    size = count.type(context.get_abi_sizeof(item))
    data = builder.bitcast(pointer, item.as_pointer())
    context.populate_array(
        array, data=data, shape=[count], strides=[size], itemsize=size, meminfo=None
    )
    return array._getvalue()


@intrinsic
def array_at(_typing: Any, address: Any, count: Any, dtype: Any) -> Any:
    """The array of `count` items at an address. Its owner must outlive it."""
    kind = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        return _make_array(context, builder, kind, pointer, args[1])

    return kind(types.intp, types.intp, dtype), generate


@intrinsic
def local_array(_typing: Any, count: Any, dtype: Any) -> Any:
    """A small array of a constant size on the stack. It lasts until the kernel returns."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        items = ir.ArrayType(context.get_data_type(kind.dtype), count.literal_value)
        with builder.goto_entry_block():
            pointer = builder.alloca(items)
        return _make_array(context, builder, kind, pointer, cgutils.intp_t(count.literal_value))

    return kind(count, dtype), generate


@intrinsic
def move_bytes(_typing: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy to the start of one array from the start of another. They may overlap."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        arrays = map(context.make_array, (target, source))
        to, origin = (make(context, builder, value).data for make, value in zip(arrays, args))
        cgutils.raw_memmove(builder, to, origin, args[2], 1)
        return context.get_dummy_value()

    return types.none(target, source, types.intp), generate


def _item(context: Any, builder: Any, kind: Any, args: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, args[0]).data, [args[1]])


@intrinsic
def load_atomically(_typing: Any, words: Any, at: Any) -> Any:
    """A 32-bit word. What its writer did before `store_atomically` is then seen too."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        word = builder.load_atomic(_item(context, builder, words, args), "acquire", 4)
        return builder.zext(word, cgutils.intp_t)

    return types.intp(words, types.intp), generate


@intrinsic
def store_atomically(_typing: Any, words: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store_atomic(args[2], _item(context, builder, words, args), "release", 4)
        return context.get_dummy_value()

    return types.none(words, types.intp, types.uint32), generate


@intrinsic
def add_atomically(_typing: Any, words: Any, at: Any, value: Any) -> Any:
    """Add to a 32-bit word, and return what it was."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        old = builder.atomic_rmw("add", _item(context, builder, words, args), args[2], "monotonic")
        return builder.zext(old, cgutils.intp_t)

    return types.intp(words, types.intp, types.uint32), generate
