"""The norm layers of an ONNX graph: those that are one node, and those that are spelled out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import onnx

from normcheck._models.layers import Missed

Node: TypeAlias = Any

# The op, and its input for each of the node's. Without a name, the node's input must be absent.
_NODES = {
    "LayerNormalization": ("layer_norm", "x gamma beta"),
    "RMSNormalization": ("rms_norm", "x gamma"),
    "SimplifiedLayerNormalization": ("rms_norm", "x gamma"),
    "SkipLayerNormalization": ("add_layer_norm", "x residual gamma beta"),
    "SkipSimplifiedLayerNormalization": ("add_rms_norm", "x residual gamma"),
    "BatchNormalization": ("batch_norm", "x gamma beta mean var"),
    "InstanceNormalization": ("instance_norm", "x gamma beta"),
    "GroupNormalization": ("group_norm", "x gamma beta"),
    "LpNormalization": ("l2_norm", "x"),
    "LRN": ("lrn", "x"),
}
_PASSING_ON = ("Cast", "CastLike", "Identity")


@dataclass(frozen=True)
class Norm:
    """Tensors are named here, and have values only after a run."""

    name: str
    kind: str
    op: str
    inputs: Mapping[str, str]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    attrs_in_tensors: Mapping[str, str] = field(default_factory=dict)
    first_axis: int | None = None  # all axes from this one on are reduced


def norms_of(graph: Any) -> Iterator[Norm | Missed]:
    links = _Links(graph)
    for node in graph.node:
        name = node.name or node.output[0]
        if node.op_type in _NODES:
            yield _of_node(name, node)
        elif "Norm" in node.op_type.replace("Normalizer", "").removesuffix("Normal"):
            yield Missed(name, node.op_type, "no op stands for this kind of node")
        elif node.op_type == "ReduceL2" or (node.op_type == "Sqrt" and links.follows_a_sum(node)):
            reason = "it takes the root of a sum, but not as a layer or RMS norm does"
            yield links.spelled_out(node) or Missed(name, node.op_type, reason)
        for inner in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            for found in norms_of(inner):
                yield Missed(found.name, found.kind, f"it is inside the {node.op_type} {name}")


def _attributes(node: Node) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def _of_node(name: str, node: Node) -> Norm | Missed:
    op, names = _NODES[node.op_type]
    given = _attributes(node)
    inputs = {key: tensor for key, tensor in zip(names.split(), node.input, strict=False) if tensor}
    if len(inputs) < len([*filter(None, node.input)]):
        return Missed(name, node.op_type, f"it also adds a bias to x, which {op} does not")
    if given.get("p", 2) != 2 or given.get("training_mode"):
        return Missed(name, node.op_type, f"with these attributes it is no {op}")
    attrs: dict[str, Any]
    if op == "lrn":
        attrs = {key: given[key] for key in ("size", "alpha", "beta", "bias") if key in given}
    elif op == "l2_norm":
        attrs = {"axes": [given.get("axis", -1)], "epsilon": 0}
    else:
        attrs = {"epsilon": given.get("epsilon", 1e-12 if "residual" in inputs else 1e-5)}
        attrs |= {"groups": given["num_groups"]} if "num_groups" in given else {}
    first_axis = given.get("axis", -1) if op.endswith(("layer_norm", "rms_norm")) else None
    return Norm(name, node.op_type, op, inputs, attrs, first_axis=first_axis)


class _Links:
    """Which node makes each tensor, and which use it. Casts are looked through."""

    def __init__(self, graph: Any) -> None:
        self._makers = {tensor: node for node in graph.node for tensor in node.output}
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._fixed = set(self._stored)
        self._users: dict[str, list[Node]] = defaultdict(list)
        for node in graph.node:  # in the order of a run
            if node.op_type == "Constant" or (node.input and self._fixed.issuperset(node.input)):
                self._fixed.update(node.output)
            if node.op_type not in _PASSING_ON:
                for tensor in dict.fromkeys(map(self._origin, node.input)):
                    self._users[tensor].append(node)

    def follows_a_sum(self, node: Node, steps: int = 4) -> bool:
        makers = (self._makers[t] for t in map(self._origin, node.input) if t in self._makers)
        return steps > 0 and any(
            maker.op_type.startswith("Reduce") or self.follows_a_sum(maker, steps - 1)
            for maker in makers
        )

    def spelled_out(self, root: Node) -> Norm | None:
        """d / sqrt(mean(d * d) + epsilon) * gamma + beta, where d is x or x - mean(x)."""
        total = self._maker(root.input[0], "Add") if root.op_type == "Sqrt" else None
        squares, epsilon = self._split(total.input) if total else ("", "")
        mean = self._maker(squares, "ReduceMean")
        d = self._squared(mean.input[0]) if mean else None
        scaled = self._divided(d, root.output[0]) if d else None
        if not (mean and d and scaled):
            return None
        inputs, op = {"x": d}, "rms_norm"
        if (shift := self._maker(d, "Sub")) and (
            first := self._maker(shift.input[1], "ReduceMean")
        ):
            x = self._origin(shift.input[0])
            if self._origin(first.input[0]) == x and _attributes(first) == _attributes(mean):
                inputs, op = {"x": x}, "layer_norm"
        for name, op_type in [("gamma", "Mul"), *[("beta", "Add")] * (op == "layer_norm")]:
            users = self._users[scaled]
            if len(users) == 1 and users[0].op_type == op_type and self._split(users[0].input)[1]:
                inputs[name], scaled = self._split(users[0].input)[1], users[0].output[0]
        stated = {key: value for key, value in _attributes(mean).items() if key == "axes"}
        in_tensors = {"epsilon": epsilon} | dict(zip(["axes"], mean.input[1:], strict=False))
        name = root.name.removesuffix("/Sqrt") or root.output[0]
        return Norm(name, "spelled out", op, inputs, stated, in_tensors)

    def _squared(self, tensor: str) -> str | None:
        if product := self._maker(tensor, "Mul"):
            left, right = map(self._origin, product.input)
            return left if left == right else None
        power = self._maker(tensor, "Pow")
        return self._origin(power.input[0]) if power and self._is_two(power.input[1]) else None

    def _is_two(self, tensor: str) -> bool:
        constant = self._maker(tensor, "Constant")
        value = (
            next(iter(_attributes(constant).values()))
            if constant
            else self._stored.get(self._origin(tensor))
        )
        if isinstance(value, onnx.TensorProto):
            value = onnx.numpy_helper.to_array(value).ravel().tolist()
        return value in (2, [2])

    def _divided(self, d: str, root: str) -> str | None:
        """The tensor that is d / root, by a division or by a product with the reciprocal."""
        for user in self._users[root]:
            if user.op_type == "Div" and self._origin(user.input[0]) == d:
                return str(user.output[0])
            if user.op_type == "Reciprocal" or (
                user.op_type == "Div" and user.input[0] in self._fixed
            ):
                for product in self._users[user.output[0]]:
                    if product.op_type == "Mul" and d in map(self._origin, product.input):
                        return str(product.output[0])
        return None

    def _split(self, operands: Iterable[str]) -> tuple[str, str]:
        """The one that varies and the one that is fixed; or else two empty names."""
        varying, fixed = sorted(map(self._origin, operands), key=self._fixed.__contains__)
        return (varying, fixed) if varying not in self._fixed and fixed in self._fixed else ("", "")

    def _maker(self, tensor: str, op_type: str) -> Node | None:
        node = self._makers.get(self._origin(tensor))
        return node if node is not None and node.op_type == op_type else None

    def _origin(self, tensor: str) -> str:
        while tensor in self._makers and self._makers[tensor].op_type in _PASSING_ON:
            tensor = self._makers[tensor].input[0]
        return tensor
