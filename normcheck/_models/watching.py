"""One run of a torch model, with every norm layer caught in the act."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from normcheck._core.errors import NormcheckError
from normcheck._models import holdings
from normcheck._models.forms import Form
from normcheck._models.holdings import Call, Holdings
from normcheck._models.layers import Layer, Missed
from normcheck._models.recognition import (
    UnrecognisedError,
    activation_named,
    recognise,
    returned_tensors,
    stock_form,
)
from normcheck._models.skipping import Skip
from normcheck._models.state import Module, Tensor, borrowed, copied, require_plain

_NORM_IN_NAME = re.compile(r"[Nn]orm(?!al(?!i[sz]))|(GRN|LN|LRN|BN|RMS)(\dd)?$")
_SPREADS = {"var", "std", "var_mean", "std_mean"}
_LENGTHS = {"norm", "normalize", "linalg_norm", "linalg_vector_norm"}


@dataclass
class Watched:
    missed: list[Missed] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on values of `skip` that took no layer


@dataclass
class _Frame:
    """A module's call that is under way."""

    name: str
    module: Module
    before: tuple[Holdings, Call] | None  # copies, if the module may be a norm
    functions: set[str] = field(default_factory=set)  # that its own code has called
    inner: list[tuple[Layer | Missed, Tensor]] = field(default_factory=list)  # torch's norms


def watch(
    model: Module, call: Call, skip: Sequence[object], take: Callable[[Layer], object]
) -> Watched:
    """`take` gets each layer as it returns, while its output is as the layer left it."""
    require_plain(model)
    names = {module: name or type(module).__name__ for name, module in model.named_modules()}
    skipping = Skip(skip, names)
    watcher = _Watcher(skipping, take)
    with borrowed(model), ExitStack() as hooks:
        for module, name in names.items():
            enter = partial(watcher.enter, name)
            hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(watcher.leave))
        with _Functions(watcher):
            model(*copied(call.args), **copied(dict(call.kwargs)))
    for module, name in names.items():
        if module not in watcher.ran and _is_norm(module):
            watcher.deliver(Missed(name, type(module).__name__, "these inputs did not reach it"))
    return replace(watcher.watched, notes=list(skipping.notes()))


def _is_norm(module: Module) -> bool:
    """By its class, its name and what it holds. A block is often named for a norm that it has."""
    if holdings.is_torch_norm(module):
        return True
    if holdings.is_torchs(type(module)) or _contains_a_norm(module):
        return False
    named = any(_NORM_IN_NAME.search(base.__name__) for base in type(module).__mro__)
    held = holdings.of_module(module)
    if named:
        return held.epsilon is not None or not holdings.has_trained_children(module)
    return _is_small(module) and held.epsilon is not None and bool(held.tensors)


def _contains_a_norm(module: Module) -> bool:
    return any(map(_is_norm, list(module.modules())[1:]))


def _is_small(module: Module) -> bool:
    """Whether it is the user's, and has at most vectors of its own: no matrix, no trained part."""
    own = list(module.parameters(recurse=False))
    return (
        not holdings.is_torchs(type(module))
        and len(own) == len(list(module.parameters()))
        and all(tensor.numel() == max(tensor.shape, default=1) for tensor in own)
        and not _contains_a_norm(module)
    )


def _normalizing(functions: set[str]) -> list[str]:
    """Those among the functions that together amount to a normalization."""
    sums, roots = functions & {"mean", "sum"}, functions & {"rsqrt", "sqrt"}
    fused = {name for name in functions if holdings.declared_op(name)}
    by_hand = sums | roots if roots and ("mean" in sums or (sums and "rsqrt" in roots)) else set()
    return sorted(fused | (functions & _SPREADS) | by_hand)


class _Functions(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, watcher: "_Watcher") -> None:
        super().__init__()
        self._watcher = watcher

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return self._watcher.run(function, Call(args, kwargs or {}))


class _Watcher:
    def __init__(self, skip: Skip, take: Callable[[Layer], object]) -> None:
        self.watched, self.ran = Watched(), set[Module]()
        self._skip, self._take = skip, take
        self._frames: list[_Frame] = []
        self._calls = Counter[str]()
        self._forms: dict[tuple[Any, ...], Form] = {}
        self._paused = False  # while torch is called from here, and not by the model

    def enter(self, name: str, module: Module, args: tuple[Any, ...], kwargs: Any) -> None:
        if self._paused:
            return
        with self._pause():
            self.ran.add(module)
            before = None
            if _is_norm(module) or _is_small(module):
                before = holdings.of_module(module).frozen(), Call(copied(args), copied(kwargs))
            self._frames.append(_Frame(name, module, before))

    def run(self, function: Any, call: Call) -> Any:
        name = getattr(function, "__name__", "")
        frame = self._frames[-1] if self._frames and not self._paused else None
        if frame is None or (frame.before and frame.before[0].stock):
            return function(*call.args, **call.kwargs)
        is_functional = inspect.isfunction(function) and holdings.is_torchs(function)
        if not (is_functional and holdings.declared_op(name)):
            frame.functions.add(name.removesuffix("_"))
            return function(*call.args, **call.kwargs)
        held, x = holdings.of_function(function, call)
        before, x = held.frozen(), copied(x)
        y = function(*call.args, **call.kwargs)
        if x.numel():
            place, kept = f"{frame.name}:{name}", copied(y)
            find = partial(stock_form, held, [x])
            frame.inner.append((_layer(place, find, before, held.frozen(), [x], [kept]), kept))
        return y

    def leave(self, module: Module, args: Any, result: Any) -> None:
        if self._paused:
            return
        with self._pause():
            # Any frames above it are of calls whose exceptions the model caught.
            while (frame := self._frames.pop()).module is not module:
                pass
            for found in self._found_in(frame, returned_tensors(result)):
                self.deliver(found)

    def deliver(self, found: Layer | Missed) -> None:
        name = found.name if isinstance(found, Missed) else found.data.case.id
        if isinstance(found, Layer):
            self._calls[name] += 1
            name += f"#{self._calls[name]}" if self._calls[name] > 1 else ""
        if self._skip.takes(name, found.kind):
            self.watched.skipped.append(name)
        elif isinstance(found, Missed):
            self.watched.missed.append(found)
        else:
            self._take(
                replace(found, data=replace(found.data, case=replace(found.data.case, id=name)))
            )

    def _found_in(self, frame: _Frame, returned: list[Tensor]) -> list[Layer | Missed]:
        module, kind = frame.module, type(frame.module).__name__
        inner = [found for found, _ in frame.inner]
        by_hand = _normalizing(frame.functions)
        given = frame.before[1].tensors if frame.before else []
        keeps_shape = given and returned and given[0].shape == returned[0].shape
        measures = inner or by_hand or frame.functions & {"mean", *_LENGTHS}
        if frame.before is None or not (_is_norm(module) or (keeps_shape and measures)):
            reason = f"its own code normalizes something, with {', '.join(by_hand)}"
            return [*inner, *[Missed(frame.name, kind, reason)] * bool(by_hand)]
        if not (given and given[0].is_floating_point()):
            return [*inner, Missed(frame.name, kind, "it is given no floats")]
        if not given[0].numel():
            return []
        before, call = frame.before
        find = partial(self._form, module, call)
        found = _layer(frame.name, find, before, holdings.of_module(module), given, returned)
        if isinstance(found, Layer):
            return [found]
        only_torchs_norms = inner and not by_hand and not _is_norm(module)
        return (
            inner
            if only_torchs_norms or _only_activates(frame, find, returned)
            else [*inner, found]
        )

    def _form(self, module: Module, call: Call) -> Form:
        """Layers that are alike in all but their tensors' values are tried once."""
        held = holdings.of_module(module)
        if held.stock or len(call.args) + len(call.kwargs) > 1:
            return recognise(module, call)
        tensors = tuple((t.shape, t.dtype) for t in (*call.tensors, *held.tensors.values()))
        functions = tuple(id(v) for k, v in vars(module).items() if callable(v) and k != "forward")
        key = (type(module), repr(module), repr(held.settings), tensors, functions)
        if key not in self._forms:
            self._forms[key] = recognise(module, call)
        return self._forms[key]

    @contextmanager
    def _pause(self) -> Iterator[None]:
        self._paused = True
        try:
            yield
        finally:
            self._paused = False


def _layer(
    name: str,
    find: Callable[[], Form],
    before: Holdings,
    after: Holdings,
    given: Sequence[Tensor],
    returned: Sequence[Tensor],
) -> Layer | Missed:
    try:
        form = find()
        if form.then:
            raise UnrecognisedError(f"it is {form.op.name} and then {form.then}, which no op is")
        data = form.case(before, given, next(iter(returned), given[0]), name)
        outputs = form.output_arrays(after, returned)
    except (UnrecognisedError, NormcheckError) as error:
        return Missed(name, before.kind, str(error).rstrip("."))
    return Layer(
        before.kind, data, outputs, "" if before.stock else reading_of(form, data.case.attrs)
    )


def reading_of(form: Form, attrs: Mapping[str, Any]) -> str:
    axes = form.attrs.get("axes", (-1,))
    parts = [
        form.op.name,
        "" if axes == (-1,) else f"axes {list(axes)}",
        form.layout,
        f"epsilon {attrs['epsilon']:g}" if "epsilon" in attrs else "",
        "1 + gamma" if form.added_to_gamma or attrs.get("gamma_offset") else "",
        attrs.get("activation"),
    ]
    return ", ".join(filter(None, parts))


def _only_activates(frame: _Frame, find: Callable[[], Form], returned: list[Tensor]) -> bool:
    """Whether the layer's output is an activation of one norm of torch's, which can be judged."""
    try:
        then = find().then
    except UnrecognisedError:
        return False
    if not then or len(frame.inner) != 1 or not returned:
        return False
    y, expected = returned[0], activation_named(then)(frame.inner[0][1])
    return y.shape == expected.shape and bool(torch.equal(y, expected.to(y.dtype)))
