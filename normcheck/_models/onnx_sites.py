"""The places in an ONNX graph that normalize, and the ops that each may be.

Nothing here has to be certain. A site offers its guesses, the likeliest first, and the run of the
model decides: a guess counts only if it gives the model's own output.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from normcheck._core.case import Definition
from normcheck._core.dtypes import Array
from normcheck._core.spellings import accepted_name
from normcheck._models.layers import Missed
from normcheck._ops import defined_op, get_op
from normcheck._ops.base.op import Op

Node: TypeAlias = Any
Values: TypeAlias = dict[str, Array]  # of a run, by the tensors' names in the graph

# For each type of node: its op, the op's name for each of its inputs, and its default epsilon.
_FUSED_NODES = {
    "LayerNormalization": ("layer_norm", "x gamma beta", 1e-5),
    "RMSNormalization": ("rms_norm", "x gamma", 1e-5),
    "SimplifiedLayerNormalization": ("rms_norm", "x gamma", 1e-5),
    "SkipLayerNormalization": ("add_layer_norm", "x residual gamma beta bias", 1e-12),
    "SkipSimplifiedLayerNormalization": ("add_rms_norm", "x residual gamma bias", 1e-12),
    "EmbedLayerNormalization": ("layer_norm", "_ _ _ _ _ gamma beta", 1e-12),
    "BatchNormalization": ("batch_norm", "x gamma beta mean var", 1e-5),
    "InstanceNormalization": ("instance_norm", "x gamma beta", 1e-5),
    "GroupNormalization": ("group_norm", "x gamma beta", 1e-5),
    "LpNormalization": ("l2_norm", "x", 0),
    "LRN": ("lrn", "x", None),
    "Softmax": ("softmax", "x", None),
    "LogSoftmax": ("log_softmax", "x", None),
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


class Guess(NamedTuple):
    """That the graph's tensor `y` is what this op gives."""

    op: Op
    sources: Mapping[str, str]  # for each input of the op, its name in the graph
    attrs: Mapping[str, Any]
    y: str
    remark: str = ""


class GraphSite(NamedTuple):
    name: str
    kind: str
    tensors: Iterable[str]  # whose values the guesses need
    guesses: Callable[[Values], Iterable[Guess]]


def sites_of(graph: Any) -> Iterator[GraphSite | Missed]:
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
        elif kind.startswith((*_SUMMING, "MatMul")):
            for division in links.divisions_by(node):
                if division.output[0] not in divisions:  # a one-pass variance has two sums
                    divisions.add(division.output[0])
                    yield _SpeltOut(links, node, division).site()
        for found in (site for inner in _subgraphs(node) for site in sites_of(inner)):
            yield Missed(found.name, found.kind, f"it is inside the {kind} {name}")


def _attributes(node: Node) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def _subgraphs(node: Node) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _fused_site(name: str, node: Node) -> GraphSite:
    roles = zip(_FUSED_NODES[node.op_type][1].split(), node.input, strict=False)
    sources = {role: tensor for role, tensor in roles if tensor and role != "_"}
    if node.op_type == "EmbedLayerNormalization":
        # What it normalizes is its optional third output, the sum of the embeddings.
        node.output.extend([""] * (3 - len(node.output)))
        sources["x"] = node.output[2] = node.output[2] or f"{node.output[0]}/embedding_sum"
    tensors = [*sources.values(), node.output[0]]
    return GraphSite(name, node.op_type, tensors, partial(_fused_guesses, node, sources))


def _fused_guesses(node: Node, sources: Mapping[str, str], values: Values) -> Iterator[Guess]:
    name, _, epsilon = _FUSED_NODES[node.op_type]
    op, given, rank = get_op(name), _attributes(node), values[sources["x"]].ndim
    numbers = [attribute.name for attribute in op.attributes if not attribute.inert]
    attrs: dict[str, Any] = {} if epsilon is None else {"epsilon": epsilon}
    attrs |= {own: given[key] for key in given if (own := accepted_name(key, numbers))}
    if "axes" in op.keywords:
        axis = given.get("axis", -1) % rank
        attrs["axes"] = range(axis, rank) if "gamma" in sources else [axis]
    guess = Guess(op, sources, attrs, node.output[0])
    yield from _with_bias(guess, values) if "bias" in sources else [guess]
    if name.endswith("softmax"):  # as before opset 13
        yield guess._replace(attrs={"axes": range(given.get("axis", 1) % rank, rank)})


def _with_bias(guess: Guess, values: Values) -> Iterator[Guess]:
    """Read a fused add and norm that also adds a bias, which no built-in op does.

    With the bias added to x beforehand, it is an op that kernels have. That rounds once more than
    the node does, which shows in a half type. The node's own formula is what remains then.
    """
    sources = {**guess.sources, "x": f"{guess.y}/x_with_bias"}
    values[sources["x"]] = values[guess.sources["x"]] + values[sources.pop("bias")]
    yield guess._replace(sources=sources, remark=", with its bias added to x")
    norm = "rms" if guess.op.name == "add_rms_norm" else "standardize"
    formula = f"{norm}(x + residual + bias, epsilon) * gamma" + (
        " + beta" if "beta" in sources else ""
    )
    over = tuple((role, "all" if role in ("x", "residual") else "axes") for role in guess.sources)
    definition = Definition(over, (("epsilon", 1e-12),), (("y", formula),))
    yield guess._replace(op=defined_op(f"bias_{guess.op.name}", definition))


def _operands(node: Node) -> list[str]:
    """List the tensors whose values a node uses. A branch or a loop also uses those around it."""
    operands = list(node.input[:1] if node.op_type == "CastLike" else node.input)
    for inner in _subgraphs(node):
        own = {each.name for each in (*inner.input, *inner.initializer)}
        own.update(tensor for each in inner.node for tensor in each.output)
        operands += [used for each in inner.node for used in _operands(each) if used not in own]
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
            is_folded = operands and self.constants.issuperset(operands)
            if is_folded or node.op_type in ("Constant", "Shape", "Size"):
                self.constants.update(node.output)
            else:
                for tensor in operands:
                    self.users[tensor].append(node)

    def made_by(self, tensor: str) -> str:
        """Return the type of the node that makes a tensor; nothing for an input or a weight."""
        return str(self.makers[tensor].op_type) if tensor in self.makers else ""

    def sources(self, tensor: str, back_to: str = "") -> list[str]:
        """List the tensor and all that it is made from element by element, the nearest first.

        With `back_to`, the search passes through sums too, and ends at that tensor.
        """
        found = [] if tensor in self.constants else [tensor]
        for each in found:
            kind = self.made_by(each)
            if each != back_to and (
                kind in _ELEMENTWISE or (back_to and kind.startswith(_SUMMING))
            ):
                operands = _operands(self.makers[each])
                found += [t for t in operands if t not in self.constants and t not in found]
        return found

    def summed_by(self, summing: Node) -> list[str]:
        """List the sources of what a node adds up. A matrix product may have its ones first."""
        return next(filter(None, map(self.sources, summing.input)), [])

    def divisions_by(self, summing: Node) -> Iterator[Node]:
        """Find where the result of a sum divides the data that were summed. That is a norm.

        The result is followed through any number of elementwise nodes, until it meets those data
        again. A product with its reciprocal counts as a division, and so does subtracting its
        logarithm.
        """
        roots = {t for t in self.summed_by(summing) if self.made_by(t) not in _ELEMENTWISE}
        # The mean that was subtracted from the data is no part of them, but pooled data are data.
        summed = {t for t in roots if not self.made_by(t).startswith(_SUMMING)} or roots
        pending = [(summing.output[0], "Log" in summing.op_type)]
        statistics = {summing.output[0]}
        while pending:
            statistic, is_inverted = pending.pop()
            for node in self.users[statistic]:
                if node.op_type not in _ELEMENTWISE or node.output[0] in statistics:
                    continue
                is_divisor = node.op_type == "Div" and node.input[1] == statistic
                others = (tensor for tensor in _operands(node) if tensor not in statistics)
                if all(summed.isdisjoint(self.sources(tensor)) for tensor in others):
                    inverts = is_divisor or node.op_type in ("Reciprocal", "Pow", "Log")
                    statistics.add(node.output[0])
                    pending.append((node.output[0], is_inverted or inverts))
                elif is_divisor or (is_inverted and node.op_type in ("Mul", "Sub")):
                    yield node


class _SpeltOut:
    """A norm or a softmax that an exporter has written as many nodes.

    Only its sum and its division are known. Its x is some steps before them, and its y some steps
    after. The constants that the nodes between take may be its epsilon, gamma and beta.
    """

    def __init__(self, links: _Links, summing: Node, division: Node) -> None:
        self._links, self._summing, self._division = links, summing, division
        # For each x and y, the widest pair first: the nodes that make y from x.
        self._spans = {
            (x, y): [links.makers[t] for t in links.sources(y, x) if t != x and t in links.makers]
            for y, x in product(self._ends()[::-1], self._starts()[::-1])
        }

    def site(self) -> GraphSite:
        tensors = self._summing.input[1:]
        for ends, nodes in self._spans.items():
            tensors += [*ends, *(tensor for _, tensor in self._constants(nodes))]
        name = self._division.name.rpartition("/")[0] or self._division.name
        return GraphSite(name or self._division.output[0], "spelt out", tensors, self._guesses)

    def _starts(self) -> list[str]:
        """Start at what is both summed and divided, and go back over casts, centring and exp."""
        links = self._links
        divided = {each for tensor in self._division.input for each in links.sources(tensor)}
        starts = [next(tensor for tensor in links.summed_by(self._summing) if tensor in divided)]
        while maker := links.makers.get(starts[-1]):
            subtracted = links.sources(maker.input[1]) if maker.op_type == "Sub" else []
            centres = any(links.made_by(tensor).startswith(_SUMMING) for tensor in subtracted)
            if not (centres or maker.op_type in (*_CASTS, "Exp")):
                break
            starts.append(maker.input[0])
        return starts

    def _ends(self) -> list[str]:
        ends = [self._division.output[0]]
        while len(ends) <= _MOST_STEPS_AFTER and len(users := self._links.users[ends[-1]]) == 1:
            if users[0].op_type not in (*_CASTS, "Mul", "Add", "Sub"):
                break
            ends.append(users[0].output[0])
        return ends

    def _constants(self, nodes: list[Node]) -> list[tuple[Node, str]]:
        """List the constants that these nodes compute with, each with the node that takes it."""
        arithmetic = (n for n in nodes if n.op_type in ("Add", "Sub", "Mul", "Max", "Clip"))
        return [(n, t) for n in arithmetic for t in n.input if t and t in self._links.constants]

    def _guesses(self, values: Values) -> Iterator[Guess]:
        for (x, y), nodes in self._spans.items():
            if values[x].size != values[y].size:
                continue
            axes, kinds = self._axes(values, values[x].ndim), {node.op_type for node in nodes}
            if kinds & {"Exp", "ReduceLogSumExp"}:
                op = "log_softmax" if self._division.op_type == "Sub" else "softmax"
                yield Guess(get_op(op), {"x": x}, {"axes": axes}, y)
                continue
            sources = {"x": x}
            for node, tensor in self._constants(nodes):
                if values[tensor].size > 1:
                    sources["gamma" if node.op_type == "Mul" else "beta"] = tensor
            ops = ["layer_norm"] if "Sub" in kinds else ["rms_norm", "l2_norm"]
            for op, (epsilon, mode) in product(ops, self._epsilons(nodes, values)):
                attrs = {"axes": axes, "epsilon": epsilon}
                if op != "l2_norm":
                    yield Guess(get_op(op), sources, attrs, y)
                elif len(sources) == 1:
                    yield Guess(get_op(op), sources, {**attrs, "epsilon_mode": mode}, y)

    def _axes(self, values: Values, rank: int) -> list[int]:
        """They are an attribute, or in later opsets an input. Without either, all are summed."""
        kind, axes = self._summing.op_type, list(_attributes(self._summing).get("axes", ()))
        if kind.startswith("Reduce"):
            axes += [a for name in self._summing.input[1:] if name for a in values[name].flat]
        first = rank - 1 if "MatMul" in kind else 2 if "Global" in kind else 0
        return list(map(int, axes or range(first, rank)))

    def _epsilons(self, nodes: list[Node], values: Values) -> Iterator[tuple[float, str]]:
        """Give each number that may be epsilon, with the `epsilon_mode` of its place."""
        for node, tensor in self._constants(nodes):
            numbers = np.unique(values[tensor])
            is_positive = len(numbers) == 1 and 0 < numbers[0] < np.inf
            if is_positive and node.op_type in ("Add", "Max", "Clip"):
                makers = set(map(self._links.made_by, node.input))
                floor = "max_norm" if makers & {"Sqrt", "ReduceL2", "Pow"} else "max_square"
                yield numbers[0], "add" if node.op_type == "Add" else floor
        yield 0, "max_norm"
