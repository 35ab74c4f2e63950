"""One run of a torch model, in which every norm is seen as it is called.

Hooks see the modules, and a torch function mode sees the functions that their code calls. A module
is judged as a whole if it is a norm. In any other, each call of one of torch's norm functions is
judged, and whatever else normalizes is named.
"""

import re
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from normcheck._core.errors import NormcheckError
from normcheck._core.patterns import Pattern
from normcheck._models import modules
from normcheck._models.divisions import Divisions
from normcheck._models.forms import LayerForm, stated_attributes
from normcheck._models.layers import Layer, Missed
from normcheck._models.modules import (
    Arguments,
    Module,
    Snapshot,
    Tensor,
    copied,
    require_plain,
    restored_afterwards,
)
from normcheck._models.recognition import (
    UnrecognisedError,
    activation_named,
    recognise,
    returned_tensors,
    stock_form,
)

_COMPILER = "torch._dynamo.eval_frame"
# Functions with a softmax or a norm inside, whose input and output no caller sees.
_FUSED_SOFTMAX = re.compile(r"attention|cross_entropy|gumbel_softmax|logsumexp")
_FUSED_NORM = re.compile(r"cosine_|weight_norm|renorm")


# What may follow a module's name: one of its parts, a function that it calls, or a call's number.
_BELOW_A_NAME = ("", ".*", ":*", "#*")


class Skip:
    """Which layers the user's `skip` names.

    A text is a whole name, with all that lies below it, or the whole name of a class. So `layers.1`
    takes `layers.1.norm` and not `layers.10`. `*` is the only wildcard. A class or a module of the
    model may stand in place of its name.
    """

    def __init__(self, given: Iterable[object], names: Mapping[Module, str]) -> None:
        self._texts = [_as_text(each, names) for each in given]
        self._used: set[str] = set()

    def takes(self, name: str, kind: str) -> bool:
        taking = [
            text
            for text in self._texts
            if Pattern.parse(text).matches(kind)
            or any(Pattern.parse(text + end).matches(name) for end in _BELOW_A_NAME)
        ]
        self._used.update(taking)
        return bool(taking)

    def notes(self) -> Iterator[str]:
        """Give a note on each value that has named no layer."""
        for text in (text for text in self._texts if text not in self._used):
            yield (
                f"skip='{text}' names no norm layer. It must be a whole name or class; "
                f"* is a wildcard, as in '*{text.strip('*')}*'."
            )


def _as_text(given: object, names: Mapping[Module, str]) -> str:
    if isinstance(given, str) and given:
        return given
    if isinstance(given, type):
        return given.__name__
    if isinstance(given, torch.nn.Module) and given in names:
        return names[given]
    raise NormcheckError(
        f"`skip` takes names, classes and modules of the model, not {given!r}. "
        "A layer's name is its id in the report."
    )


@dataclass
class Watched:
    """All that normalizes in a model and did not become a case.

    What is `missed` makes a run incomplete. What is `unseen` gets only a note, since no run of the
    model could show it.
    """

    missed: list[Missed] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    unseen: list[Missed] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on values of `skip` that took no layer


@dataclass
class _Frame:
    """A module's call that is under way."""

    name: str
    module: Module
    before: tuple[Snapshot, Arguments] | None  # copies, if the module may be a norm
    # The calls of torch's norm functions in its own code, each with its output.
    inner: list[tuple[Layer | Missed, Tensor]] = field(default_factory=list)
    by_hand: set[str] = field(default_factory=set)  # other functions with which it normalizes
    is_compiled: bool = False  # whether any of its own code is compiled in use


def watch(
    model: Module, call: Arguments, skip: Sequence[object], take: Callable[[Layer], object]
) -> Watched:
    """Run the model once. `take` gets each layer as it returns, before its output can change."""
    require_plain(model)
    names = {module: name or type(module).__name__ for name, module in model.named_modules()}
    skipping = Skip(skip, names)
    watcher = _Watcher(skipping, take)
    with restored_afterwards(model), ExitStack() as hooks:
        for module, name in names.items():
            enter = partial(watcher.enter, name)
            hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(watcher.leave))
        with _without_compiling(), _Functions(watcher):
            model(*copied(call.args), **copied(dict(call.kwargs)))
    for module, name in names.items():
        if module not in watcher.ran and modules.is_norm(module):
            watcher.deliver(Missed(name, type(module).__name__, "these inputs did not reach it"))
        elif module in watcher.ran and _may_run_fused(module):
            reason = "in use it may run as one fused kernel, but here its layers ran one by one"
            watcher.watched.unseen.append(Missed(name, type(module).__name__, reason))
    unseen = [each for each in watcher.watched.unseen if not skipping.takes(each.name, each.kind)]
    return replace(watcher.watched, unseen=unseen, notes=list(skipping.notes()))


def _may_run_fused(module: Module) -> bool:
    """torch has a fast path for this layer, which any hook switches off."""
    return isinstance(module, torch.nn.TransformerEncoderLayer) and not module.training


def _without_compiling() -> AbstractContextManager[Any]:
    """Run compiled code as it is written, as the compiler would otherwise trace our hooks."""
    if _COMPILER in sys.modules and hasattr(torch.compiler, "set_stance"):
        stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
        return stance
    return nullcontext()


def _is_under_compile() -> bool:
    """Whether the caller runs inside a function that torch.compile has wrapped."""
    callers = (frame for frame, _ in traceback.walk_stack(None))
    return _COMPILER in sys.modules and any(
        frame.f_globals.get("__name__") == _COMPILER and frame.f_code.co_name == "compile_wrapper"
        for frame in callers
    )


class _Functions(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, watcher: "_Watcher") -> None:
        super().__init__()
        self._watcher = watcher

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return self._watcher.run(function, Arguments(args, kwargs or {}))


class _Watcher:
    def __init__(self, skip: Skip, take: Callable[[Layer], object]) -> None:
        self.watched, self.ran = Watched(), set[Module]()
        self._skip, self._take = skip, take
        self._frames: list[_Frame] = []
        self._divisions = Divisions()
        self._calls = Counter[str]()
        self._forms: dict[tuple[Any, ...], LayerForm] = {}
        self._paused = False  # while torch is called from here, and not by the model

    def enter(self, name: str, module: Module, args: tuple[Any, ...], kwargs: Any) -> None:
        if self._paused:
            return
        with self._pause():
            self.ran.add(module)
            before = None
            if modules.is_norm(module) or modules.is_small(module):
                before = (
                    modules.snapshot_of(module).frozen(),
                    Arguments(copied(args), copied(kwargs)),
                )
            self._frames.append(_Frame(name, module, before))

    def run(self, function: Any, call: Arguments) -> Any:
        """Call a torch function for the model, and note what it does."""
        frame = self._frames[-1] if self._frames and not self._paused else None
        if frame is None:
            return function(*call.args, **call.kwargs)
        frame.is_compiled = frame.is_compiled or _is_under_compile()
        if frame.before and frame.before[0].stock:  # judged as a whole when it returns
            return function(*call.args, **call.kwargs)
        name = getattr(function, "__name__", "")
        if norm := modules.snapshot_of_function(function, call):
            held, x = norm
            before, x = held.frozen(), copied(x)
            y = function(*call.args, **call.kwargs)
            if x.numel():
                place, kept = f"{frame.name}:{name}", copied(y)
                x = x.to(y.dtype) if "softmax" in held.declared else x  # its `dtype` casts x first
                find = partial(stock_form, held, [x])
                frame.inner.append((_layer(place, find, before, held.frozen(), [x], [kept]), kept))
            return y
        result = function(*call.args, **call.kwargs)
        if _FUSED_SOFTMAX.search(name) or _FUSED_NORM.search(name):
            step = "softmax" if _FUSED_SOFTMAX.search(name) else "norm"
            reason = f"its {step} is inside the function, where no run shows it"
            self.watched.unseen.append(Missed(frame.name, name, reason))
        elif modules.declared_op(name) or "softmax" in name:
            frame.by_hand.add(name)
        else:
            frame.by_hand.update(self._divisions.follow(name, call, returned_tensors(result)))
        return result

    def leave(self, module: Module, args: Any, result: Any) -> None:
        if self._paused:
            return
        with self._pause():
            # Any frames above it are of calls whose exceptions the model caught.
            while (frame := self._frames.pop()).module is not module:
                pass
            for found in self._found_in(frame, returned_tensors(result)):
                if frame.is_compiled and isinstance(found, Layer):
                    reason = "it is compiled, and only its uncompiled code could be watched"
                    found = Missed(found.data.case.id, found.kind, reason)
                self.deliver(found)

    def deliver(self, found: Layer | Missed) -> None:
        """Hand a layer on, under a name that no earlier call has, unless `skip` names it."""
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
        """List what a module's call comes to: itself as one norm, or the norms that it called.

        It is tried as one norm if it looks like one, or if it is small, normalizes something and
        returns the shape that it was given. If no op fits, the calls of torch's norms in it are
        judged instead, and the module is named unless those calls are all that it does.
        """
        module, kind = frame.module, type(frame.module).__name__
        inner = [found for found, _ in frame.inner]
        by_hand = sorted(frame.by_hand)
        given = frame.before[1].tensors if frame.before else []
        keeps_shape = given and returned and given[0].shape == returned[0].shape
        if frame.before is None or not (
            modules.is_norm(module) or (keeps_shape and (inner or by_hand))
        ):
            reason = f"its own code normalizes something, with {', '.join(by_hand)}"
            return [*inner, Missed(frame.name, kind, reason)] if by_hand else inner
        if not (given and given[0].is_floating_point()):
            return [*inner, Missed(frame.name, kind, "it is given no floats")]
        if not given[0].numel():
            return []
        before, call = frame.before
        find = partial(self._form, module, call)
        found = _layer(frame.name, find, before, modules.snapshot_of(module), given, returned)
        if isinstance(found, Layer):
            return [found]
        only_torchs_norms = inner and not by_hand and not modules.is_norm(module)
        if only_torchs_norms or _only_activates(frame, find, returned):
            return inner
        return [*inner, found]

    def _form(self, module: Module, call: Arguments) -> LayerForm:
        """Recognise a layer. Layers that differ only in their tensors' values share one trial."""
        held = modules.snapshot_of(module)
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
    find: Callable[[], LayerForm],
    before: Snapshot,
    after: Snapshot,
    given: Sequence[Tensor],
    returned: Sequence[Tensor],
) -> Layer | Missed:
    try:
        form = find()
        # The call may have changed a setting, as it does a momentum of None.
        form = form.with_attrs(**stated_attributes(form.op, before))
        if form.then:
            raise UnrecognisedError(f"it is {form.op.name} and then {form.then}, which no op is")
        data = form.case(before, given, next(iter(returned), given[0]), name)
        outputs = form.output_arrays(after, returned)
    except (UnrecognisedError, NormcheckError) as error:
        return Missed(name, before.kind, str(error).rstrip("."))
    return Layer(before.kind, data, outputs, "" if before.stock else form.in_words(data.case.attrs))


def _only_activates(frame: _Frame, find: Callable[[], LayerForm], returned: list[Tensor]) -> bool:
    """Whether the layer's output is an activation of one norm of torch's, which can be judged."""
    try:
        then = find().then
    except UnrecognisedError:
        return False
    if not then or len(frame.inner) != 1 or not returned:
        return False
    y, expected = returned[0], activation_named(then)(frame.inner[0][1])
    return y.shape == expected.shape and bool(torch.equal(y, expected.to(y.dtype)))
