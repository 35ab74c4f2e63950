"""Any runtime that reads ONNX, through the `run` of a user's file: `--impl onnx:FILE.py`."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._runners.libraries import onnx_ops
from normcheck._runners.libraries.calling import Kernel
from normcheck._runners.libraries.onnx_ops import Graph, Tensors, onnx


class FileRuntime:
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
        refusals = getattr(self._run, "refusals", [])
        self._refusals = [refusals] if isinstance(refusals, str) else list(refusals)
        if not all(isinstance(text, str) and text.strip() for text in self._refusals):
            raise NormcheckError(
                "run.refusals must list words from the runtime's messages, such as "
                "['is not supported']. A type or an empty text would take any crash for a refusal."
            )

    def kernels(self) -> dict[str, Kernel]:
        functions = onnx_ops.kernels(self.run)
        for function in functions.values():
            vars(function)["supports"] = getattr(self._run, "supports", {})
        return {"describe": self.describe, **functions}

    def describe(self, options: Mapping[str, str]) -> dict[str, Any]:
        if options and not self._takes_options:
            raise NormcheckError(
                f"the option '{next(iter(options))}' would have no effect. "
                "Write `run(model, inputs, options)`, or leave it out."
            )
        own = self._describe(options) if self._describe else {}
        return {**own, "versions": {"onnx": onnx.__version__, **own.get("versions", {})}}

    def run(self, graph: Graph, templates: Tensors, options: Mapping[str, str]) -> dict[str, Array]:
        """Run a graph. To refuse it only for these data, and not for ones, counts as an error."""
        model = graph.model(templates)
        try:
            returned = self._call(model, graph.inputs, options)
        except NotImplementedError as refusal:
            self._call(model, {name: np.ones_like(x) for name, x in graph.inputs.items()}, options)
            raise RuntimeError(
                f"it refuses this case's data, but runs the same graph on ones: {refusal}"
            ) from None
        if not isinstance(returned, Mapping) or any(name not in returned for name in templates):
            keys = f" with the keys {list(returned)}" if isinstance(returned, Mapping) else ""
            raise TypeError(
                f"`run` returned a {type(returned).__name__}{keys}. Return a dict with the graph's "
                f"outputs, {list(templates)}"
            )
        outputs = {name: np.asarray(returned[name]) for name in templates}
        # They are reshaped to the case's next, which would hide this.
        for name, like in templates.items():
            if outputs[name].shape != like.shape:
                raise ValueError(
                    f"`run` returned the shape {list(outputs[name].shape)}, "
                    f"where the graph declares {list(like.shape)}"
                )
        return outputs

    def _call(self, model: bytes, inputs: Tensors, options: Mapping[str, str]) -> Any:
        try:
            return self._run(model, dict(inputs), **self._keywords(options))
        except Exception as error:
            if words := next((text for text in self._refusals if text in str(error)), None):
                raise NotImplementedError(f"the runtime says: {words}") from error
            raise

    def _keywords(self, options: Mapping[str, str]) -> dict[str, Any]:
        return {"options": dict(options)} if self._takes_options else {}
