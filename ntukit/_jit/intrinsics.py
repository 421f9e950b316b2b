"""Functions and arrays at plain addresses, which Numba cannot express."""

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


@intrinsic
def array_at(_typing: Any, address: Any, count: Any, dtype: Any) -> Any:
    """The array of `count` items at an address. Its owner must outlive it."""
    kind = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        array, item = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
        data = builder.inttoptr(args[0], item.as_pointer())
        size = cgutils.intp_t(context.get_abi_sizeof(item))
        layout = {"shape": [args[1]], "strides": [size], "itemsize": size}
        context.populate_array(array, data=data, meminfo=None, **layout)
        return array._getvalue()

    return kind(types.intp, types.intp, dtype), generate
