"""Layers written as specs, each with its inputs beside it."""

import hashlib
import io
import re
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._core.output_files import (
    OutputFile,
    OutputKind,
    Seal,
    check_outputs,
    encoded,
    writing,
)
from normcheck._judge.verdict import judge
from normcheck._models.layers import Layer, Missed
from normcheck._ops import op_for
from normcheck._reports.text import printable
from normcheck._spec.writing import as_yaml, case_keys

_CAPTURED = Seal("a captured spec", "capture")
_LONGEST_STEM = 120  # leaves room for the suffixes within the 255 bytes of a file's name


def unproven(layer: Layer) -> Missed | None:
    """Say why the model's own output does not pass as the layer's case, unless it does.

    Only a layer that passes is written as a spec. So no misreading of a model, be it of the axes,
    the epsilon or a dtype, can lead to a spec that the model itself would fail.
    """
    case = layer.data.case
    not_given = op_for(case).possible_outputs.keys() - layer.outputs.keys()
    result = judge(layer.data, layer.outputs, may_lack=not_given, ranks=False)
    if result.status == "pass":
        return None
    if result.status == "inconclusive":
        reason = f"these data cannot show that it is {case.op}: {result.reason}"
    else:
        detail = result.reason or f"its error is {result.max_ratio:.3g} times the allowed one"
        reason = f"its output is not that of {case.op}: {detail}"
    return Missed(case.id, layer.kind, reason)


class SpecFolder(ExitStack):
    """Holds the files back until `finish`, so that a run which fails changes nothing."""

    def __init__(self, out: Path) -> None:
        if out.exists() and not out.is_dir():
            raise NormcheckError(f"out: {out} is a file. Name a folder.")
        super().__init__()
        self._out = out
        self._outputs: list[OutputFile] = []

    def add(self, layer: Layer) -> None:
        """Stage the layer's spec and its inputs."""
        case, op, arrays = layer.data.case, op_for(layer.data.case), {}
        for name, slot in op.input_slots(case).items():
            array = slot.layout.pack(layer.data.inputs[name])
            # A .npy file has no bfloat16, and float32 holds each of its values.
            arrays[name] = array if slot.dtype.is_native else array.astype(np.float32)
        keys = case_keys(case)
        if "epsilon" in case.attrs:  # even the default, as it is the model's
            keys["attrs"] = {**keys.get("attrs", {}), "epsilon": case.attrs["epsilon"]}  # type: ignore[dict-item]
        title = printable(f"# Captured by normcheck: {case.id} ({layer.kind})")
        absent = {tensor.name: None for tensor in op.inputs if tensor.optional}
        self.add_spec(case.id, f"{title}\n{as_yaml(keys)}", absent | arrays)

    def add_spec(self, name: str, text: str, inputs: Mapping[str, Array | None]) -> None:
        """Stage a spec, with a file for each of the `inputs`. None stands for an absent one.

        A seal marks a spec as ours and unedited. A .npy file has no room for one, so the spec
        holds the file's hash, by which a later capture knows that it may replace the file.
        """
        stem = self._free_stem(name)
        spec = OutputFile("out", self._out / f"{stem}.yaml", _CAPTURED)
        check_outputs([spec])
        with writing(spec.path):
            earlier = spec.path.read_text(encoding="utf-8") if spec.has_contents() else ""
        text += "inputs:\n" if inputs else ""
        for key, array in inputs.items():
            if array is None:
                text += f"  {as_yaml({key: None})}"
                continue
            np.save(contents := io.BytesIO(), array)
            sha256 = hashlib.sha256(contents.getbuffer()).hexdigest()
            kind = OutputKind("a captured array", partial(_has_hash_in, earlier + sha256))
            file = self._out / f"{stem}.{key}.npy"
            self._stage(OutputFile("out", file, kind), contents.getvalue())
            text += f"  {as_yaml({key: {'file': file.name}}).rstrip()}  # sha256:{sha256}\n"
        self._stage(spec, encoded(text))

    def finish(self) -> list[Path]:
        """Put all files in their places, and return the specs."""
        check_outputs(self._outputs)
        self.close()
        return [output.path for output in self._outputs if output.kind is _CAPTURED]

    def _stage(self, output: OutputFile, contents: bytes) -> None:
        output.stage(contents, self)
        self._outputs.append(output)

    def _free_stem(self, name: str) -> str:
        plain = re.sub(r"[^\w.]+", "-", name.replace("/", "."), flags=re.ASCII)
        plain = plain[-_LONGEST_STEM:].strip(".-_") or "layer"
        stems = (f"{plain}-{number}" if number > 1 else plain for number in count(1))
        # Some file systems cannot tell apart names that differ only in case.
        taken = {output.path.stem.casefold() for output in self._outputs}
        return next(stem for stem in stems if stem.casefold() not in taken)


def _has_hash_in(text: str, path: Path) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() in text
