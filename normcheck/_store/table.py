"""What golden and result files share: the names, and the table of cases with its checksum."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from normcheck._core.case import Case, Quantization, Tolerance
from normcheck._core.dtypes import DTYPES, Array
from normcheck._core.layouts import parse_layout

FORMAT = 1
Kind: TypeAlias = Literal["golden", "results"]
INDEX = ".normcheck"  # the group of all that is not a case; no case's path starts with a dot

_TEXT_COLUMNS = ("id", "op", "dtype", "layout", "status", "inputs_sha256")
_UNSAFE = re.compile(r"^\.|[%/\x00-\x1f\x7f]")
_parse = lru_cache(maxsize=8)(json.loads)  # kept for every row, they would fill the memory


@dataclass  # not frozen, which would triple the time to list thousands of cases
class Row:
    """One case in the table. Its details are parsed only when asked for."""

    id: str
    op: str
    dtype: str
    layout: str
    status: str  # in a golden file, "conclusive" or "inconclusive"
    inputs_sha256: str
    encoded_details: bytes
    elements: int  # of x

    @property
    def details(self) -> dict[str, Any]:
        details: dict[str, Any] = _parse(self.encoded_details)
        return details

    @cached_property
    def case(self) -> Case:
        described = self.details["case"]
        tolerance = described["tolerance"]
        return Case(
            id=self.id,
            op=self.op,
            shape=tuple(described["shape"]),
            dtype=DTYPES[self.dtype],
            layout=parse_layout(self.layout),
            output_dtype=DTYPES[described["output_dtype"]],
            output_layout=parse_layout(described["output_layout"]),
            param_dtype=DTYPES[described["param_dtype"]],
            attrs={name: _with_tuples(value) for name, value in described["attrs"].items()},
            inputs=tuple(described["inputs"]),
            quantization={name: Quantization(**q) for name, q in described["quantization"].items()},
            tolerance=None if tolerance is None else Tolerance(**tolerance),
            output_padding=described["output_padding"],
            input_padding=described["input_padding"],
            row_padding=described["row_padding"],
            in_place=described["in_place"],
        )


def make_row(case: Case, status: str, inputs_sha256: str, details: Mapping[str, Any]) -> Row:
    described = {
        "shape": case.shape,
        "output_dtype": case.output_dtype.name,
        "output_layout": case.output_layout.name,
        "param_dtype": case.param_dtype.name,
        "attrs": dict(case.attrs),
        "inputs": case.inputs,
        "quantization": {name: vars(value) for name, value in case.quantization.items()},
        "tolerance": case.tolerance and vars(case.tolerance),
        "output_padding": case.output_padding,
        "input_padding": case.input_padding,
        "row_padding": case.row_padding,
        "in_place": case.in_place,
    }
    encoded = to_json({"case": described, **details}).encode()
    elements = math.prod(case.shape)
    names = (case.id, case.op, case.dtype.name, case.layout.name)
    return Row(*names, status, inputs_sha256, encoded, elements)


def hash_inputs(case: Case, checksums: Mapping[str, str]) -> str:
    """One hash for all that decides the right answer, whatever the layout."""
    scales = {name: vars(value) for name, value in case.quantization.items()}
    question = [case.op, case.shape, dict(case.attrs), scales, dict(checksums)]
    return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()


def group_names(case_id: str) -> list[str]:
    """The path of a case's group: its id, with all that HDF5 would act on escaped as in a URL."""
    parts = case_id.split("/", 1)
    return [_UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", part) or "%" for part in parts]


def encode_table(rows: Sequence[Row]) -> Array:
    columns = [np.array([encode(getattr(row, name)) for row in rows]) for name in _TEXT_COLUMNS]
    columns.append(np.array([row.encoded_details for row in rows]))
    columns.append(np.array([row.elements for row in rows], "<i8"))
    return np.asarray(np.rec.fromarrays(columns, names=[*_TEXT_COLUMNS, "details", "elements"]))  # type: ignore[call-overload]


def decode_table(table: Array) -> list[Row]:
    columns = ([decode(text) for text in table[name].tolist()] for name in _TEXT_COLUMNS)
    return list(map(Row, *columns, table["details"].tolist(), table["elements"].tolist()))


def index_checksum(texts: Iterable[bytes], table: Array) -> str:
    """Taken by column, so that it survives a tool that rewrites the table with other padding."""
    digest = hashlib.sha256(b"\0".join(texts))
    for name in (*_TEXT_COLUMNS, "details"):
        digest.update(b"\0".join(table[name].tolist()))
    digest.update(table["elements"].astype("<i8").tobytes())
    return digest.hexdigest()


def to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def encode(text: str) -> bytes:
    return text.encode("utf-8", errors="surrogateescape")


def decode(text: bytes) -> str:
    return text.decode("utf-8", errors="surrogateescape")


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
