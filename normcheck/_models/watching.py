"""One run of a torch model, in which every norm is seen as it is called.

Hooks see the modules, and a torch function mode sees the functions that their code calls. A module
is judged as a whole if it is a norm. In any other, each call of one of torch's norm functions is
judged, and whatever else normalizes is named.
"""

import re
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from normcheck._core.errors import NormcheckError
from normcheck._core.spellings import Pattern
from normcheck._models import modules
from normcheck._models.divisions import Divisions
from normcheck._models.forms import LayerForm
from normcheck._models.layers import Layer, Missed
from normcheck._models.modules import Snapshot, copied, snapshot_of, tensors_among
from normcheck._models.recognition import recognise, stock_form

_COMPILER = "torch._dynamo.eval_frame"
# Functions with a softmax or a norm inside, whose input and output no caller sees.
_FUSED = {
    "softmax": re.compile(r"attention|cross_entropy|gumbel_softmax|logsumexp"),
    "norm": re.compile(r"cosine_|weight_norm|renorm"),
}
_NESTED = "it is given a nested tensor; pad that to a plain one"
# What may follow a module's name: one of its parts, a function that it calls, or a call's number.
_BELOW_A_NAME = ("", ".*", ":*", "#*")


@dataclass
class _Frame:
    """A module's call that is under way."""

    module: Module
    before: Snapshot | None = None  # with copies of its tensors, if the module may be a norm
    arguments: tuple[Any, ...] = ()  # args and kwargs, with those same copies
    # The calls of torch's norm functions in its own code, each with its output.
    inner: list[tuple[Layer | Missed, Tensor]] = field(default_factory=list)
    by_hand: set[str] = field(default_factory=set)  # other functions with which it normalizes
    is_compiled: bool = False  # whether any of its own code is compiled in use


class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Hands each layer to `take` as it returns, before its output can change.

    Of what does not become a case, the `missed` make a run incomplete. The `unseen` get only a
    note, since no run of the model could show them.
    """

    def __init__(self, model: Module, skip: Iterable[object], take: Callable[[Layer], object]):
        super().__init__()
        modules.require_plain(model)
        self.missed: list[Missed] = []
        self.unseen: list[Missed] = []
        self.skipped: list[str] = []
        self._model, self._take = model, take
        self._names = {each: name or type(each).__name__ for name, each in model.named_modules()}
        self._skips = Counter(dict.fromkeys(map(self._skip_text, skip), 0))  # with their uses
        self._frames: list[_Frame] = []
        self._calls, self._ran = Counter[str](), set[Module]()
        self._divisions = Divisions()
        self._forms: dict[tuple[Any, ...], LayerForm] = {}
        self._paused = False  # while torch is called from here, and not by the model

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Run the model once, and leave it and its arguments as they were."""
        with modules.restored_afterwards(self._model), ExitStack() as stack:
            enter, leave = self._unwatched(self._enter), self._unwatched(self._leave)
            for module in self._names:
                stack.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(leave))
            if _COMPILER in sys.modules and hasattr(torch.compiler, "set_stance"):
                # Compiled code runs as it is written, as the compiler would trace our hooks.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            with self:
                self._model(*copied(args), **copied(kwargs))
        for module, name in self._names.items():
            kind = type(module).__name__
            if module not in self._ran:
                if modules.is_norm(module):
                    self._deliver(Missed(name, kind, "these inputs did not reach it"))
            elif isinstance(module, torch.nn.TransformerEncoderLayer) and not module.training:
                # torch has a fast path for this layer, which any hook switches off.
                reason = "in use it may run as one fused kernel, but here its layers ran one by one"
                self.unseen.append(Missed(name, kind, reason))
        self.unseen = [each for each in self.unseen if not self._is_skipped(each.name, each.kind)]

    def notes(self) -> Iterator[str]:
        """Give a note on each value of `skip` that has named no layer."""
        for text in (text for text, uses in self._skips.items() if not uses):
            yield (
                f"skip='{text}' names no norm layer. It must be a whole name or class; "
                f"* is a wildcard, as in '*{text.strip('*')}*'."
            )

    def _skip_text(self, given: object) -> str:
        if isinstance(given, str) and given:
            return given
        if isinstance(given, type):
            return given.__name__
        if isinstance(given, Module) and given in self._names:
            return self._names[given]
        raise NormcheckError(
            f"`skip` takes names, classes and modules of the model, not {given!r}. "
            "A layer's name is its id in the report."
        )

    def _is_skipped(self, name: str, kind: str) -> bool:
        """`skip` takes a whole class, or a whole name with all that lies below it.

        So `layers.1` takes `layers.1.norm` and not `layers.10`. `*` is the only wildcard.
        """
        taking = [
            text
            for text in self._skips
            if Pattern.parse(text).matches(kind)
            or any(Pattern.parse(text + end).matches(name) for end in _BELOW_A_NAME)
        ]
        self._skips.update(taking)
        return bool(taking)

    def _unwatched(self, hook: Callable[..., None]) -> Callable[..., None]:
        """Wrap a hook, so that the modules and functions which it calls itself go unnoticed."""

        def paused(*arguments: Any) -> None:
            if not self._paused:
                self._paused = True
                try:
                    hook(*arguments)
                finally:
                    self._paused = False

        return paused

    def _enter(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._ran.add(module)
        self._frames.append(frame := _Frame(module))
        if modules.is_norm(module) or modules.is_small(module):
            frame.arguments = copied((args, kwargs))
            given = tensors_among(*frame.arguments)
            frame.before = replace(snapshot_of(module).frozen(), given=given)

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        """Call a torch function for the model, and note what it does."""
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if self._paused or not self._frames:
            return function(*args, **kwargs)
        frame = self._frames[-1]
        frame.is_compiled = frame.is_compiled or _is_under_compile()
        if frame.before and frame.before.stock:  # it is judged as a whole when it returns
            return function(*args, **kwargs)
        held = modules.snapshot_of_call(function, args, kwargs)
        before, place = held and held.frozen(), self._names[frame.module]
        result = function(*args, **kwargs)
        if held and before:
            if result.numel():
                y = copied(result)
                frame.inner.append((_function_layer(f"{place}:{name}", before, held, y), y))
        elif step := next((step for step, names in _FUSED.items() if names.search(name)), ""):
            reason = f"its {step} is inside the function, where no run shows it"
            self.unseen.append(Missed(place, name, reason))
        elif modules.declared_op(name) or "softmax" in name:
            frame.by_hand.add(name)
        else:
            frame.by_hand.update(self._divisions.follow(name, args, kwargs, result))
        return result

    def _leave(self, module: Module, args: Any, result: Any) -> None:
        # Any frames above it are of calls whose exceptions the model caught.
        while (frame := self._frames.pop()).module is not module:
            pass
        for found in self._found_in(frame, tensors_among(result)):
            if frame.is_compiled and isinstance(found, Layer):
                reason = "it is compiled, and only its uncompiled code could be watched"
                found = Missed(found.data.case.id, found.kind, reason)
            self._deliver(found)

    def _deliver(self, found: Layer | Missed) -> None:
        """Hand a layer on, under a name that no earlier call has, unless `skip` names it."""
        name = found.name if isinstance(found, Missed) else found.data.case.id
        if isinstance(found, Layer):
            self._calls[name] += 1
            name += f"#{self._calls[name]}" if self._calls[name] > 1 else ""
        if self._is_skipped(name, found.kind):
            self.skipped.append(name)
        elif isinstance(found, Missed):
            self.missed.append(found)
        else:
            case = replace(found.data.case, id=name)
            self._take(found._replace(data=replace(found.data, case=case)))

    def _found_in(self, frame: _Frame, returned: list[Tensor]) -> list[Layer | Missed]:
        """List what a module's call comes to: itself as one norm, or the norms that it called.

        It is tried as one norm if it looks like one, or if it is small, normalizes something and
        returns the shape that it was given. If no op fits, the calls of torch's norms in it are
        judged instead, and the module is named unless those calls are all that it does.
        """
        module, before, inner = frame.module, frame.before, [found for found, _ in frame.inner]
        name, kind = self._names[module], type(module).__name__
        x = next(iter(before.given), None) if before else None
        is_norm = before and modules.is_norm(module)
        keeps_shape = x is not None and returned and _have_one_shape(x, returned[0])
        if not (before and (is_norm or (keeps_shape and (inner or frame.by_hand)))):
            reason = f"its own code normalizes something, with {', '.join(sorted(frame.by_hand))}"
            return [*inner, Missed(name, kind, reason)] if frame.by_hand else inner
        if x is None or not x.is_floating_point():
            return [*inner, Missed(name, kind, "it is given no floats")]
        if x.is_nested:
            return [Missed(name, kind, _NESTED)]
        if not x.numel():
            return []
        try:
            form = self._form(module, before, *frame.arguments)
            if form.then and len(inner) == 1 and returned:
                # It may be nothing but an activation of one norm of torch's, which can be judged.
                activated = form.then(frame.inner[0][1]).to(returned[0].dtype)
                if torch.equal(activated, returned[0]):
                    return inner
            return [form.layer(name, before, snapshot_of(module), returned)]
        except NormcheckError as error:
            has_only_torchs_norms = inner and not frame.by_hand and not is_norm
            return inner if has_only_torchs_norms else [*inner, Missed(name, kind, str(error))]

    def _form(self, module: Module, held: Snapshot, args: Any, kwargs: Any) -> LayerForm:
        """Recognise a layer. Layers that differ only in their tensors' values share one trial."""
        if held.stock or len(args) + len(kwargs) > 1:
            return recognise(module, held, args, kwargs)
        tensors = tuple((t.shape, t.dtype) for t in (*held.given, *held.tensors.values()))
        functions = tuple(id(v) for k, v in vars(module).items() if callable(v) and k != "forward")
        key = (type(module), repr(module), repr(held.settings), tensors, functions)
        if key not in self._forms:
            self._forms[key] = recognise(module, held, args, kwargs)
        return self._forms[key]


def _have_one_shape(first: Tensor, second: Tensor) -> bool:
    """A nested tensor has no shape, and raises an error if it is asked for one."""
    return not (first.is_nested or second.is_nested) and first.shape == second.shape


def _function_layer(name: str, before: Snapshot, after: Snapshot, y: Tensor) -> Layer | Missed:
    """Make a case of a call of one of torch's norm functions, which returned `y`."""
    if y.is_nested:
        return Missed(name, before.kind, _NESTED)
    if "softmax" in before.declared:  # its `dtype` casts x first
        before = replace(before, given=[before.given[0].to(y.dtype)])
    try:
        return stock_form(before).layer(name, before, after.frozen(), [y])
    except NormcheckError as error:
        return Missed(name, before.kind, str(error))


def _is_under_compile() -> bool:
    """Whether the caller runs inside a function that torch.compile has wrapped."""
    return _COMPILER in sys.modules and any(
        frame.f_globals.get("__name__") == _COMPILER and frame.f_code.co_name == "compile_wrapper"
        for frame, _ in traceback.walk_stack(None)
    )
