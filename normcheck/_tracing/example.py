"""The arguments of one call of a reference, each under the name that it has in the formula."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_flatten_with_path, tree_unflatten

from normcheck._core.errors import NormcheckError
from normcheck._spec.definitions import is_free
from normcheck._spec.families import TOP_KEYS

IGNORED_INDEX = -100  # the target that torch's losses ignore by default
_LONGEST_STEM = 30  # leaves room for a suffix, and for the d of a gradient


def free_name(wanted: str, taken: Collection[str]) -> str:
    """The user's own name, unless a spec has another meaning for it or for its gradient."""
    stem = re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_")[:_LONGEST_STEM]
    stem = stem if stem[:1].isalpha() else f"t{stem}"
    taken = {*taken, *(f"d{name}" for name in taken), *TOP_KEYS, "inf", "pi"}
    names = (f"{stem}{suffix}" for suffix in ("", "_", *(f"_{n}" for n in range(2, len(taken)))))
    return next(name for name in names if is_free(name, taken) and f"d{name}" not in taken)


def name_of(function: Callable[..., Any]) -> str:
    """The name of a function, of the one in a `partial`, or of a module's class."""
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


@dataclass(frozen=True)
class Example:
    """Tuples, lists and dicts are taken apart: the tensors of `rope` become rope_0 and rope_1."""

    reference: Callable[..., Any]
    values: Mapping[str, Any]
    structure: TreeSpec
    has_ignored_index: bool

    @classmethod
    def of(
        cls, reference: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> "Example":
        names = _positional_names(reference, args, kwargs)
        args = tuple(tuple(each) if isinstance(each, torch.Size) else each for each in args)
        leaves, structure = tree_flatten_with_path((args, dict(kwargs)))
        values: dict[str, Any] = {}
        # A path leads to args or kwargs, then to one argument, and then into its containers.
        for (_, first, *inner), value in leaves:
            own = names[first.idx] if hasattr(first, "idx") else first.key
            values[free_name("_".join([own, *map(_key_text, inner)]), values)] = value
        if not any(isinstance(each, Tensor) for each in values.values()):
            raise NormcheckError("the reference's arguments hold no torch tensor. Pass tensors.")
        integers = (each for each in values.values() if getattr(each, "dtype", None) is torch.int64)
        return cls(reference, values, structure, any(IGNORED_INDEX in each for each in integers))

    def renamed(self, key: str) -> str:
        """The formula's name for an output, or for the gradient of an argument.

        If `free_name` turned the argument NAME into NAME_, then dNAME becomes dNAME_.
        """
        argument = key.removeprefix("d")
        if argument in self.values or f"{argument}_" not in self.values:
            return key
        return f"d{argument}_"

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.values.items() if isinstance(value, Tensor)}

    def with_values(self, values: Mapping[str, Any]) -> "Example":
        return replace(self, values={n: values.get(n, value) for n, value in self.values.items()})

    @property
    def arguments(self) -> Any:
        """The call's args and kwargs."""
        return tree_unflatten(list(self.values.values()), self.structure)

    def call(self, function: Callable[..., Any]) -> Any:
        args, kwargs = self.arguments
        return function(*args, **kwargs)

    def variable_of(self, tensor: Tensor) -> str:
        """For a tensor that the reference has from its surroundings, the variable that holds it."""
        if inspect.isfunction(self.reference):
            variables = inspect.getclosurevars(self.reference)
            for name, value in {**variables.globals, **variables.nonlocals}.items():
                inside = {f"{name}_{own}": each for own, each in state_of(value).items()}
                for candidate, each in {name: value, **inside}.items():
                    if each is tensor:
                        return candidate
        return "constant"


def state_of(holder: Any) -> dict[str, Tensor]:
    """A module's parameters and buffers. A buffer of one number is read as that number."""
    if not isinstance(holder, torch.nn.Module):
        return {}
    buffers = {name: tensor for name, tensor in holder.named_buffers() if tensor.ndim}
    return dict(holder.named_parameters()) | buffers


def signature_of(reference: Callable[..., Any]) -> inspect.Signature:
    """A function that is written in C has no signature, and is taken to accept anything."""
    try:
        return inspect.signature(getattr(reference, "forward", reference))
    except ValueError:
        return inspect.signature(lambda *args, **kwargs: None)


def _positional_names(
    reference: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> list[str]:
    """Arguments that the reference has no names for are x, x1, x2 and so on."""
    signature = signature_of(reference)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        problem = f"these arguments do not fit the reference{signature}: {error}."
        raise NormcheckError(problem) from None
    named = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
    return named + [f"x{place or ''}" for place in range(len(named), len(args))]


def _key_text(key: Any) -> str:
    """The index, key or attribute name that one step of a pytree path holds."""
    return str(next(iter(vars(key).values())))


def named_outputs(result: Any, taken: Collection[str]) -> dict[str, Any]:
    """One output is y, and several are y0, y1 and so on. A dict has names of its own."""
    stem = "result" if "y" in taken else "y"
    if isinstance(result, Mapping) or hasattr(result, "_fields"):
        given = dict(result if isinstance(result, Mapping) else result._asdict())
    else:
        values, _ = tree_flatten(result)
        given = {f"{stem}{place if values[1:] else ''}": v for place, v in enumerate(values)}
    found: dict[str, Any] = {}
    for name, value in given.items():
        found[free_name(str(name), [*taken, *found])] = value
    return found
