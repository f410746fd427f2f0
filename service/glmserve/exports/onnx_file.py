"""A graph as an ONNX model, in which every value is an N×1 tensor."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from glmserve.core.errors import RefusalError, quote
from glmserve.core.graph import Node, Value, in_order

_OPERATORS = {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "less": "Less"}
_OPERATORS |= {"at_most": "LessOrEqual", "least": "Min", "greatest": "Max"}
_OPSETS = {"": 19, "ai.onnx.ml": 4}


def as_onnx(columns: Mapping[str, Value], results: Mapping[str, Mapping[str, Node]]) -> bytes:
    """A target with several results, as for classes, gets a column for each."""
    if clash := columns.keys() & results.keys():
        raise RefusalError("invalid_request", f"ONNX cannot name both an input and an output {quote(min(clash))}.")
    if not columns:
        raise RefusalError("invalid_request", "The model has no inputs, so ONNX could not tell how many rows to score.")
    builder = _Builder("_" * (1 + max(len(name) - len(name.lstrip("_")) for name in (*columns, *results))))
    for node in in_order(node for own in results.values() for node in own.values()):
        builder.names[node] = builder.built(node)
    shape = builder.add("Shape", next(iter(columns)))
    for target, own in results.items():
        means = [builder.add("Expand", builder.names[node], shape) for node in own.values()]
        builder.nodes.append(helper.make_node("Concat", means, [target], axis=1))
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.STRING if kind == "text" else TensorProto.DOUBLE, ["N", 1])
        for name, (_, kind, *_) in columns.items()
    ]
    outputs = [
        helper.make_tensor_value_info(target, TensorProto.DOUBLE, ["N", len(own)], ", ".join(own))
        for target, own in results.items()
    ]
    model = helper.make_model(
        helper.make_graph(builder.nodes, "glmserve", inputs, outputs, builder.constants),
        producer_name="glmserve",
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=9,
    )
    return bytes(model.SerializeToString())


class _Builder:
    def __init__(self, prefix: str) -> None:
        """No input or output begins with the `prefix`."""
        self._prefix = prefix
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.names: dict[Node, str] = {}

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(
            helper.make_node(operator, inputs, [name := f"{self._prefix}{len(self.nodes)}"], **attributes)
        )
        return name

    def constant(self, values: Any, kind: type = np.float64) -> str:
        name = f"{self._prefix}c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(values, kind), name))
        return name

    def as_written(self, x: str) -> str:
        """A float32 that was widened becomes the decimal of six or seven digits that explains it, as in /predict."""

        def narrowed(value: str) -> str:
            return self.add("Cast", self.add("Cast", value, to=TensorProto.FLOAT), to=TensorProto.DOUBLE)

        exponent = self.add("Floor", self.add("Div", self.add("Log", self.add("Abs", x)), self.constant(np.log(10))))
        result = x
        for n_digits in (7, 6):
            scale = self.add("Pow", self.constant(10), self.add("Sub", self.constant(n_digits - 1), exponent))
            decimal = self.add("Div", self.add("Round", self.add("Mul", x, scale)), scale)
            result = self.add("Where", self.add("Equal", narrowed(decimal), x), decimal, result)
        return result

    def built(self, node: Node) -> str:
        first, *rest = [self.names[argument] for argument in node.arguments] or [""]
        match node.operation:
            case "column":
                return self.as_written(node.data[0]) if node.data[1] == "single" else str(node.data[0])
            case "number" | "text":
                return self.constant([[node.data]], object if node.operation == "text" else np.float64)
            case "position":
                keys = np.array(node.data, object if isinstance(node.data[0], str) else np.float64)
                tables = {"keys": keys, "values": np.arange(len(keys)), "default": np.array([len(keys)])}
                tensors = {f"{role}_tensor": numpy_helper.from_array(table) for role, table in tables.items()}
                return self.add(
                    "Cast", self.add("LabelEncoder", first, domain="ai.onnx.ml", **tensors), to=TensorProto.DOUBLE
                )
            case "n_below":
                breaks, or_equal = node.data
                passed = self.add("LessOrEqual" if or_equal else "Less", self.constant([breaks or [np.inf]]), first)
                return self.add(
                    "ReduceSum", self.add("Cast", passed, to=TensorProto.DOUBLE), self.constant([1], np.int64)
                )
            case "lookup":
                return self.add("Gather", self.constant(node.data), self.add("Cast", first, to=TensorProto.INT64))
            case "remainder":
                return self.add("Mod", first, *rest, fmod=1)
            case "cos":
                return self._cosine(first)
            case "add" | "and":
                for other in rest:
                    first = self.add(node.operation.title(), first, other)
                return first
        return self.add(_OPERATORS.get(node.operation, node.operation.title()), first, *rest)

    def _cosine(self, x: str) -> str:
        """Older versions of ONNX Runtime have Sin for doubles, but no Cos.

        sin(x + π/2) would round a large angle, whereas halving and doubling are exact. 1 - 2·sin²(x/2) serves except
        near a zero of the cosine, where it cancels and sin(2x)/(2·sin x) does not.
        """
        half, one, two = map(self.constant, (0.5, 1, 2))
        of_half, sine = self.add("Sin", self.add("Mul", x, half)), self.add("Sin", x)
        by_halving = self.add("Sub", one, self.add("Mul", two, self.add("Mul", of_half, of_half)))
        by_doubling = self.add("Div", self.add("Sin", self.add("Mul", x, two)), self.add("Mul", two, sine))
        return self.add("Where", self.add("Less", self.add("Abs", by_halving), half), by_doubling, by_halving)
