"""Converts between NumPy arrays and TensorProto messages."""

import math
from collections.abc import Mapping

import numpy as np

from platelog.serving.protocol import Message

Arrays = Mapping[str, np.ndarray]

# By TensorFlow's number for each data type: NumPy's name for it, and the repeated field that holds its values.
DTYPES = {
    1: ("float32", "float_val"),
    2: ("float64", "double_val"),
    3: ("int32", "int_val"),
    4: ("uint8", "int_val"),
    9: ("int64", "int64_val"),
    10: ("bool", "bool_val"),
}
_DTYPE_NUMBERS = {np.dtype(name): number for number, (name, _) in DTYPES.items()}


def get_shape(tensor: Message) -> list[int]:
    """Return the shape of a TensorProto or a TensorInfo."""
    return [dim.size for dim in tensor.tensor_shape.dim]


def encode_tensor(array: np.ndarray, tensor: Message) -> None:
    """Write `array` as raw bytes into the empty `tensor`. Filling a message's own field avoids a copy of the pixels."""
    tensor.dtype = _DTYPE_NUMBERS[array.dtype]
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    tensor.tensor_content = array.tobytes()


def decode_tensor(tensor: Message) -> np.ndarray:
    """Return the array in `tensor_content` or in the repeated fields. Raises ValueError if `tensor` is malformed."""
    shape = get_shape(tensor)
    if tensor.dtype not in DTYPES or min(shape, default=0) < 0:
        raise ValueError(
            f"the tensor has dtype {tensor.dtype} and shape {shape}, "
            f"expected a dtype in {list(DTYPES)} and no negative size"
        )
    dtype, field = DTYPES[tensor.dtype]
    if content := tensor.tensor_content:
        return np.frombuffer(content, dtype).reshape(shape)
    try:
        values = np.array(list(getattr(tensor, field)), dtype)
    except OverflowError as error:
        raise ValueError(str(error)) from error
    if not values.size:
        return np.zeros(shape, dtype)
    # If there are too few values, the last one is repeated.
    return np.pad(values, (0, math.prod(shape) - values.size), "edge").reshape(shape)
