"""One case of an operator, and what can be known about it without running it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from . import _dtypes, _layouts
from ._inputs import Input, Params, Shape, Shapes
from ._layouts import CONTIGUOUS, Layouts, Strides
from ._operator import MisfitError, Operator
from ._spelling import shapes_text


class Argument(NamedTuple):
    """One input as it is to be made."""

    input: Input
    shape: Shape
    strides: Strides | None

    @property
    def extent(self) -> int:
        return _layouts.extent(self.shape, self.strides)


@dataclass(frozen=True)
class Case:
    """One operator with its shapes, a dtype, a layout and one value for each parameter."""

    op: Operator
    shapes: Shapes
    dtype: str
    params: Params
    layouts: Layouts = CONTIGUOUS

    @property
    def has_own_shapes(self) -> bool:
        """Whether each input was given a shape."""
        return len(self.shapes) > 1

    @property
    def shape(self) -> Shape:
        return self.shapes[self.op.leading if self.has_own_shapes else 0]

    @property
    def keywords(self) -> Params:
        return {key: value for key, value in self.params.items() if key not in self.op.sizing}

    @cached_property
    def inputs(self) -> list[Input]:
        times = self.params[self.op.repeats] if self.op.repeats else 1
        return [each for each in self.op.inputs for _ in range(1 if each.shared else times)]

    @cached_property
    def input_shapes(self) -> Shapes:
        if self.has_own_shapes:
            return self.shapes
        return tuple(each.shape(self.shape, self.params) for each in self.inputs)

    @property
    def arguments(self) -> list[Argument]:
        layouts = self.layouts * (len(self.inputs) if len(self.layouts) == 1 else 1)
        return [
            Argument(each, shape, _layouts.strides_of(layout, shape))
            for each, shape, layout in zip(self.inputs, self.input_shapes, layouts, strict=True)
        ]

    @property
    def largest(self) -> int:
        """The number of elements in the largest array that a call reads or makes."""
        op, shapes = self.op, list(self.input_shapes)
        if op.agree and shapes:
            shapes.append(op.agree(self.input_shapes, self.params))
        shapes.append(op.largest(self.shape, self.params) if op.largest else self.shape)
        return max(map(math.prod, shapes))

    @cached_property
    def misfit(self) -> str | None:
        """Why the operator cannot take this case in any framework, or None if it can."""
        return self._shape_misfit() or self._dtype_misfit() or self._layout_misfit()

    def _shape_misfit(self) -> str | None:
        op, example = self.op, self.op.shapes[0]
        if self.has_own_shapes and not op.agree:
            return "takes a single shape"
        if self.has_own_shapes and len(self.shapes) != len(self.inputs):
            return f"needs one shape, or one for each input, of which it has {len(self.inputs)}"
        if op.needs != "any" and len(self.shape) != len(example[0]):
            return f"needs a shape like {shapes_text(example)}"
        if op.needs == "square" and len(set(self.shape)) > 1:
            return f"needs a square shape like {shapes_text(example)}"
        try:
            if op.agree and self.inputs:
                op.agree(self.input_shapes, self.params)
        except MisfitError as error:
            return str(error)
        return None

    def _dtype_misfit(self) -> str | None:
        op = self.op
        if op.only_dtypes and self.dtype not in op.only_dtypes:
            return f"needs {' or '.join(op.only_dtypes)}"
        if _dtypes.is_integer(self.dtype) and not op.integers:
            return "needs floats"
        return "needs real numbers" if _dtypes.is_complex(self.dtype) and not op.complexes else None

    def _layout_misfit(self) -> str | None:
        layouts, shapes = self.layouts, self.input_shapes
        if layouts == CONTIGUOUS:
            return None
        if len(layouts) == 1:
            fits = any(_layouts.suits(layouts[0], shape) for shape in shapes)
        elif len(layouts) == len(shapes):
            fits = all(map(_layouts.suits, layouts, shapes))
        else:
            return f"needs one layout, or one for each input, of which it has {len(shapes)}"
        return None if fits else f"no inputs of the rank for {_layouts.layouts_text(layouts)}"
