"""The places in an ONNX graph that normalize, and the ops that each may be.

Nothing here has to be certain. A site offers its readings, the likeliest first, and the run of the
model decides: a reading counts only if it gives the model's own output.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from normcheck._core.case import Definition
from normcheck._core.dtypes import Array
from normcheck._models.layers import Missed

Node: TypeAlias = Any
Values: TypeAlias = Mapping[str, Array]  # of a run, by the tensors' names in the graph

# For each type of node, its op, and the op's name for each of the node's inputs.
_FUSED_NODES = {
    "LayerNormalization": ("layer_norm", "x gamma beta"),
    "RMSNormalization": ("rms_norm", "x gamma"),
    "SimplifiedLayerNormalization": ("rms_norm", "x gamma"),
    "SkipLayerNormalization": ("add_layer_norm", "x residual gamma beta bias"),
    "SkipSimplifiedLayerNormalization": ("add_rms_norm", "x residual gamma bias"),
    "EmbedLayerNormalization": ("layer_norm", "_ _ _ _ _ gamma beta"),
    "BatchNormalization": ("batch_norm", "x gamma beta mean var"),
    "InstanceNormalization": ("instance_norm", "x gamma beta"),
    "GroupNormalization": ("group_norm", "x gamma beta"),
    "LpNormalization": ("l2_norm", "x"),
    "LRN": ("lrn", "x"),
    "Softmax": ("softmax", "x"),
    "LogSoftmax": ("log_softmax", "x"),
}
_NORMAL_BY_NAME_ONLY = ("RandomNormal", "RandomNormalLike", "StringNormalizer")
_SUMMING = ("Reduce", "GlobalAveragePool", "GlobalLpPool", "AveragePool", "LpPool", "Einsum")
_CASTS = {"Cast", "CastLike", "Identity"}
# The nodes of which an exporter makes a norm, beside its sums.
_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Max", "Min", "Clip", "Relu", "Where"),
    *("Sqrt", "Reciprocal", "Exp", "Log", "Sum", "QuantizeLinear", "DequantizeLinear", *_CASTS),
    *("Reshape", "Expand", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Tile", "Pad"),
    "If",  # which is how torch exports a squeeze
}
_MOST_STEPS_AFTER = 4  # a norm's division may be followed by a cast, gamma, beta and another cast


@dataclass(frozen=True)
class Reading:
    """A guess at what a site computes."""

    op: str
    inputs: Mapping[str, Array]  # as the model has them, still to be broadcast
    attrs: Mapping[str, Any]
    y: Array
    definition: Definition | None = None  # if the op is not built in
    remark: str = ""


class NormSite(NamedTuple):
    name: str
    kind: str
    tensors: Iterable[str]  # whose values the readings need
    readings: Callable[[Values], Iterable[Reading]]


def sites_of(graph: Any) -> Iterator[NormSite | Missed]:
    """Find all that normalizes, in the order of a run. A node may get a further output."""
    links, divisions = _Links(graph), set[str]()
    for node in graph.node:
        name, kind = node.name or node.output[0], node.op_type
        if kind in _FUSED_NODES:
            yield _fused_site(name, node)
        elif "Attention" in kind or "MoE" in kind:
            yield Missed(name, kind, "its softmax is inside the node, where no run shows it")
        elif ("Norm" in kind or "Softmax" in kind) and kind not in _NORMAL_BY_NAME_ONLY:
            yield Missed(name, kind, "no op stands for this kind of node")
        elif kind.startswith(_SUMMING):
            for division in links.divisions_by(node):
                if division.output[0] not in divisions:  # a one-pass variance has two sums
                    divisions.add(division.output[0])
                    yield _SpeltOut(links, node, division).site()
        for inner in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            for found in sites_of(inner):
                yield Missed(found.name, found.kind, f"it is inside the {kind} {name}")


def _attributes(node: Node) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def _fused_site(name: str, node: Node) -> NormSite:
    roles = _FUSED_NODES[node.op_type][1].split()
    inputs = {
        r: tensor for r, tensor in zip(roles, node.input, strict=False) if tensor and r != "_"
    }
    if node.op_type == "EmbedLayerNormalization":
        # What it normalizes is its optional third output, the sum of the embeddings.
        node.output.extend([""] * (3 - len(node.output)))
        inputs["x"] = node.output[2] = node.output[2] or f"{node.output[0]}/embedding_sum"
    tensors = [*inputs.values(), node.output[0]]
    return NormSite(name, node.op_type, tensors, partial(_fused_readings, node, inputs))


def _fused_readings(node: Node, tensors: Mapping[str, str], values: Values) -> Iterator[Reading]:
    op, given = _FUSED_NODES[node.op_type][0], _attributes(node)
    inputs = {role: values[tensor] for role, tensor in tensors.items()}
    rank = inputs["x"].ndim

    def reading(**attrs: Any) -> Reading:
        return Reading(op, inputs, attrs, values[node.output[0]])

    def axes_from(default: int) -> list[int]:
        return list(range(given.get("axis", default) % rank, rank))

    epsilon = given.get("epsilon", 1e-12 if node.op_type.startswith(("Skip", "Embed")) else 1e-5)
    if op.endswith("softmax"):
        yield reading(axes=[given.get("axis", -1)])
        yield reading(axes=axes_from(1))  # as before opset 13
    elif op == "lrn":
        yield reading(**given)
    elif op == "l2_norm":
        yield reading(axes=[given.get("axis", -1)], epsilon=0)
    elif op == "group_norm":
        yield reading(epsilon=epsilon, groups=given["num_groups"])
    elif op in ("batch_norm", "instance_norm"):
        yield reading(epsilon=epsilon)
    elif "bias" in inputs:
        yield from _with_bias(reading(epsilon=epsilon, axes=[-1]))
    else:
        yield reading(epsilon=epsilon, axes=axes_from(-1))


def _with_bias(reading: Reading) -> Iterator[Reading]:
    """Read a fused add and norm that also adds a bias, which no built-in op does.

    With the bias added to x beforehand, it is an op that kernels have. That rounds once more than
    the node does, which shows in a half type. The node's own formula is what remains then.
    """
    inputs = {role: array for role, array in reading.inputs.items() if role != "bias"}
    inputs["x"] = inputs["x"] + reading.inputs["bias"]
    yield replace(reading, inputs=inputs, remark="with its bias added to x")
    norm = "rms" if reading.op == "add_rms_norm" else "standardize"
    formula = f"{norm}(x + residual + bias, epsilon) * gamma" + (" + beta" * ("beta" in inputs))
    over = tuple((role, "all" if role in ("x", "residual") else "axes") for role in reading.inputs)
    definition = Definition(over, (("epsilon", 1e-12),), (("y", formula),))
    yield replace(reading, op=f"bias_{reading.op}", definition=definition)


def _operands(node: Node) -> list[str]:
    """List the tensors whose values a node uses. A branch or a loop also uses those around it."""
    operands = list(node.input[:1] if node.op_type == "CastLike" else node.input)
    for inner in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {each.name for each in (*inner.input, *inner.initializer)}
        own.update(tensor for each in inner.node for tensor in each.output)
        operands += [
            tensor for each in inner.node for tensor in _operands(each) if tensor not in own
        ]
    return list(dict.fromkeys(operands))


class _Links:
    """Which node makes each tensor, which nodes use it, and which tensors are constants."""

    def __init__(self, graph: Any) -> None:
        self.makers: dict[str, Node] = {}
        self.users: dict[str, list[Node]] = defaultdict(list)
        self.constants = {"", *(tensor.name for tensor in graph.initializer)}
        for node in graph.node:
            self.makers |= dict.fromkeys(node.output, node)
            operands = _operands(node)
            if node.op_type in ("Constant", "Shape", "Size") or (
                operands and self.constants.issuperset(operands)
            ):
                self.constants.update(node.output)
            else:
                for tensor in operands:
                    self.users[tensor].append(node)

    def made_by(self, tensor: str) -> str:
        """Return the type of the node that makes a tensor; nothing for an input or a weight."""
        return str(self.makers[tensor].op_type) if tensor in self.makers else ""

    def sources(self, tensor: str) -> list[str]:
        """List the tensor and all that it is made from element by element, the nearest first."""
        found = [] if tensor in self.constants else [tensor]
        for each in found:
            if (maker := self.makers.get(each)) and maker.op_type in _ELEMENTWISE:
                found += [t for t in _operands(maker) if not self._is_in(t, found)]
        return found

    def _is_in(self, tensor: str, found: list[str]) -> bool:
        return tensor in self.constants or tensor in found

    def divisions_by(self, summing: Node) -> Iterator[Node]:
        """Find where the result of a sum divides the data that were summed. That is a norm.

        The result is followed through any number of elementwise nodes, until it meets those data
        again. A product with its reciprocal counts as a division, and so does subtracting its
        logarithm.
        """
        roots = {t for t in self.sources(summing.input[0]) if self.made_by(t) not in _ELEMENTWISE}
        # The mean that was subtracted from the data is no part of them, but pooled data are data.
        summed = {t for t in roots if not self.made_by(t).startswith(_SUMMING)} or roots
        pending = [(summing.output[0], "Log" in summing.op_type)]
        seen = {summing.output[0]}
        while pending:
            statistic, is_inverted = pending.pop()
            for node in self.users[statistic]:
                if node.op_type not in _ELEMENTWISE or node.output[0] in seen:
                    continue
                is_divisor = node.op_type == "Div" and node.input[1] == statistic
                others = (tensor for tensor in _operands(node) if tensor != statistic)
                if not any(self._is_data(tensor, summed, seen) for tensor in others):
                    inverts = is_divisor or node.op_type in ("Reciprocal", "Pow", "Log")
                    seen.add(node.output[0])
                    pending.append((node.output[0], is_inverted or inverts))
                elif is_divisor or (is_inverted and node.op_type in ("Mul", "Sub")):
                    yield node

    def _is_data(self, tensor: str, summed: set[str], statistics: set[str]) -> bool:
        return tensor not in statistics and not summed.isdisjoint(self.sources(tensor))

    def nodes_between(self, x: str, y: str) -> list[Node]:
        """List the nodes that make y from x, the last first."""
        tensors = [y]
        for each in tensors:
            if each != x and (maker := self.makers.get(each)) and _may_be_in_a_norm(maker):
                tensors += [t for t in _operands(maker) if not self._is_in(t, tensors)]
        return [self.makers[each] for each in tensors if each != x and each in self.makers]


def _may_be_in_a_norm(node: Node) -> bool:
    return bool(node.op_type in _ELEMENTWISE or node.op_type.startswith(_SUMMING))


@dataclass
class _SpeltOut:
    """A norm or a softmax that an exporter has written as many nodes.

    Only its sum and its division are known. Its x is some steps before them, and its y some steps
    after. The constants that the nodes between take may be its epsilon, gamma and beta.
    """

    links: _Links
    summing: Node
    division: Node
    spans: list[tuple[str, str]] = field(init=False)  # each an x and a y, the widest first

    def __post_init__(self) -> None:
        self.spans = [(x, y) for y in self._ends()[::-1] for x in self._starts()[::-1]]

    def site(self) -> NormSite:
        tensors = [tensor for span in self.spans for tensor in span] + self.summing.input[1:]
        for x, y in self.spans:
            tensors += [tensor for _, tensor in self._constants(x, y)]
        name = self.division.name.rpartition("/")[0] or self.division.name
        return NormSite(name or self.division.output[0], "spelt out", tensors, self._readings)

    def _starts(self) -> list[str]:
        """Start at what is both summed and divided, and go back over casts, centring and exp."""
        summed = self.links.sources(self.summing.input[0])
        divided = {each for tensor in self.division.input for each in self.links.sources(tensor)}
        starts = [next(tensor for tensor in summed if tensor in divided)]
        while (maker := self.links.makers.get(starts[-1])) and (
            maker.op_type in (*_CASTS, "Exp") or self._subtracts_a_statistic(maker)
        ):
            starts.append(maker.input[0])
        return starts

    def _subtracts_a_statistic(self, node: Node) -> bool:
        subtracted = self.links.sources(node.input[1]) if node.op_type == "Sub" else []
        return any(self.links.made_by(tensor).startswith(_SUMMING) for tensor in subtracted)

    def _ends(self) -> list[str]:
        ends = [self.division.output[0]]
        while len(ends) <= _MOST_STEPS_AFTER and len(users := self.links.users[ends[-1]]) == 1:
            if users[0].op_type not in (*_CASTS, "Mul", "Add", "Sub"):
                break
            ends.append(users[0].output[0])
        return ends

    def _constants(self, x: str, y: str) -> list[tuple[Node, str]]:
        """List the constants between x and y, each with the node that takes it."""
        nodes = self.links.nodes_between(x, y)
        arithmetic = (n for n in nodes if n.op_type in ("Add", "Sub", "Mul", "Max", "Clip"))
        return [(n, t) for n in arithmetic for t in n.input if t and t in self.links.constants]

    def _readings(self, values: Values) -> Iterator[Reading]:
        axes = self._axes(values)
        for x, y in self.spans:
            if values[x].size != values[y].size:
                continue
            kinds = {node.op_type for node in self.links.nodes_between(x, y)}
            reading = Reading("", {"x": values[x]}, {"axes": axes}, values[y])
            if kinds & {"Exp", "ReduceLogSumExp"}:
                yield replace(reading, op="softmax" if self._divides else "log_softmax")
                continue
            constants = [(node, values[tensor]) for node, tensor in self._constants(x, y)]
            vectors = {
                "gamma" if node.op_type == "Mul" else "beta": value
                for node, value in constants
                if value.size > 1
            }
            ops = ["layer_norm"] if "Sub" in kinds else ["rms_norm", "l2_norm"]
            for op, (epsilon, mode) in product(ops, self._epsilons(constants)):
                attrs = {"axes": axes, "epsilon": epsilon}
                if op != "l2_norm":
                    yield Reading(op, {"x": values[x], **vectors}, attrs, values[y])
                elif not vectors:
                    yield replace(reading, op=op, attrs={**attrs, "epsilon_mode": mode})

    @property
    def _divides(self) -> bool:
        return bool(self.division.op_type != "Sub")

    def _axes(self, values: Values) -> list[int]:
        """They are an attribute, or in later opsets an input. Without either, all are summed."""
        axes = list(_attributes(self.summing).get("axes", ()))
        if self.summing.op_type.startswith("Reduce"):
            axes += [a for name in self.summing.input[1:] if name for a in values[name].flat]
        rank = values[self.spans[-1][0]].ndim
        return list(map(int, axes or range(2 if "Global" in self.summing.op_type else 0, rank)))

    def _epsilons(self, constants: list[tuple[Node, Array]]) -> list[tuple[float, str]]:
        """List each number that may be epsilon, with the `epsilon_mode` of its place."""
        found = []
        for node, value in constants:
            if node.op_type in ("Add", "Max", "Clip") and value.size and np.ptp(value) == 0:
                is_after_root = {"Sqrt", "ReduceL2", "Pow"} & set(
                    map(self.links.made_by, node.input)
                )
                floor = "max_norm" if is_after_root else "max_square"
                found.append((value.flat[0], "add" if node.op_type == "Add" else floor))
        return [*(each for each in found if 0 < each[0] < np.inf), (0, "max_norm")]
