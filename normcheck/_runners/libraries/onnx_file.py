"""Any runtime that reads ONNX, through the `run` of a user's file: `--impl onnx:FILE.py`."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._runners.libraries import onnx_ops
from normcheck._runners.libraries.calling import Kernel
from normcheck._runners.libraries.onnx_graph import Graph, onnx


class Runtime:
    """The user's `run`, with its `describe`, `supports` and `refusals`."""

    def __init__(self, file: Any) -> None:
        self._run, self._describe = getattr(file, "run", file), getattr(file, "describe", None)
        try:
            signature = inspect.signature(self._run)
            self._takes_options = "options" in signature.parameters
            signature.bind(b"", {}, **self._keywords({}))
        except TypeError:
            raise NormcheckError(
                "it needs a function `run(model, inputs)`, which takes an ONNX model's bytes and "
                "a dict of arrays, and returns a dict of the outputs."
            ) from None
        self.supports = getattr(self._run, "supports", {})
        refusals = getattr(self._run, "refusals", [])
        self._refusals = [refusals] if isinstance(refusals, str) else list(refusals)
        if not all(isinstance(text, str) and text.strip() for text in self._refusals):
            raise NormcheckError(
                "run.refusals must list words from the runtime's messages, such as "
                "['is not supported']. A type or an empty text would take any crash for a refusal."
            )

    def describe(self, options: Mapping[str, str]) -> dict[str, Any]:
        if options and not self._takes_options:
            raise NormcheckError(
                f"the option '{next(iter(options))}' would have no effect. "
                "Write `run(model, inputs, options)`, or leave it out."
            )
        own = self._describe(options) if self._describe else {}
        return {**own, "versions": {"onnx": onnx.__version__, **own.get("versions", {})}}

    def run(self, model: bytes, inputs: Mapping[str, Array], options: Mapping[str, str]) -> Any:
        """Run a graph. To refuse it only for these data, and not for ones, counts as an error."""
        try:
            return self._call(model, inputs, options)
        except NotImplementedError as refusal:
            self._call(model, {name: np.ones_like(x) for name, x in inputs.items()}, options)
            raise RuntimeError(
                f"it refuses this case's data, but runs the same graph on ones: {refusal}"
            ) from None

    def _call(self, model: bytes, inputs: Mapping[str, Array], options: Mapping[str, str]) -> Any:
        try:
            return self._run(model, dict(inputs), **self._keywords(options))
        except Exception as error:
            if words := next((text for text in self._refusals if text in str(error)), None):
                raise NotImplementedError(f"the runtime says: {words}") from error
            raise

    def _keywords(self, options: Mapping[str, str]) -> dict[str, Any]:
        return {"options": dict(options)} if self._takes_options else {}


class FileGraph(Graph):
    """A graph that the user's file runs."""

    def __init__(self, runtime: Runtime, options: Mapping[str, str]) -> None:
        super().__init__()
        self._runtime, self._options = runtime, options

    def run(self, templates: Mapping[str, Array]) -> dict[str, Array]:
        returned = self._runtime.run(self.model(templates), self.inputs, self._options)
        if not isinstance(returned, Mapping) or any(name not in returned for name in templates):
            keys = f" with the keys {list(returned)}" if isinstance(returned, Mapping) else ""
            raise TypeError(
                f"`run` returned a {type(returned).__name__}{keys}. Return a dict with the graph's "
                f"outputs, {list(templates)}"
            )
        outputs = {name: np.asarray(returned[name]) for name in templates}
        # The op reshapes them to the case's, which would hide this.
        for name, like in templates.items():
            if outputs[name].shape != like.shape:
                raise ValueError(
                    f"`run` returned the shape {list(outputs[name].shape)}, "
                    f"where the graph declares {list(like.shape)}"
                )
        return outputs


def kernels(file: Any) -> dict[str, Kernel]:
    runtime = Runtime(file)
    functions = onnx_ops.kernels(partial(FileGraph, runtime))
    for function in functions.values():
        vars(function)["supports"] = runtime.supports
    return {"describe": runtime.describe, **functions}
