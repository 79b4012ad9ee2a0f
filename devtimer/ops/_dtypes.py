"""The dtypes that a case can ask for."""

DEFAULT = "float32"
ITEM_SIZES = {
    "float32": 4,
    "float64": 8,
    "float16": 2,
    "bfloat16": 2,
    "int8": 1,
    "int32": 4,
    "int64": 8,
    "complex64": 8,
    "complex128": 16,
}


def is_integer(dtype: str) -> bool:
    return dtype.startswith("int")


def is_complex(dtype: str) -> bool:
    return dtype.startswith("complex")
