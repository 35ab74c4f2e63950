"""An op that a spec defines gets all that a built-in one has."""

import json
import re
import shutil

import jsonschema
import pytest
import yaml

from normcheck import NormcheckError
from tests.counted_fuzz import fuzz_for

GATED = """
op: my_gated_norm
define:
  inputs: {z: all, x: all, w: axes}
  attrs: {epsilon: 1e-6}
  outputs:
    y: rms(x, epsilon) * w * silu(z)
shape: [9, 67]
data: hard
matrix: {dtype: [float32, bfloat16]}
"""
KERNEL = """
import numpy as np

def my_gated_norm(x, z, w, epsilon):
    v, z, w = (tensor.astype(np.float32) for tensor in (x, z, w))
    rstd = 1 / np.sqrt((v * v).mean(-1, keepdims=True) + np.float32(epsilon))
    with np.errstate(over="ignore"):
        return (v * rstd * w * z / (1 + np.exp(-z))).astype(x.dtype)
"""
# Other designs than the example's: running sums, folded factors, and steps in the half type.
OTHER_DESIGNS = """
import numpy as np

def _total(v, kept):
    return np.cumsum(v.reshape(*v.shape[:kept], -1), -1, np.float32)[..., -1]

def weight_norm(x, g, axes):
    norm = np.sqrt(_total(x.astype(np.float32) ** 2, 1))
    unit = (x.astype(np.float32) * (1 / norm)[:, None, None, None]).astype(x.dtype)
    return {"y": unit * g[:, None, None, None], "norm": norm}

def dynamic_tanh(x, alpha, gamma, beta):
    with np.errstate(over="ignore"):
        squashed = 1 - 2 / (np.exp(2 * (alpha * x).astype(np.float32)) + 1)
    return gamma * squashed.astype(x.dtype) + beta

def grn(x, gamma, beta, axes, epsilon):
    v = x.astype(np.float32)
    norms = np.sqrt(_total(np.moveaxis(v * v, -1, 1), 2))
    mean = _total(norms, 1)[:, None] * np.float32(1 / x.shape[-1])
    scale = 1 + gamma.astype(np.float32) * norms * (1 / (mean + np.float32(epsilon)))
    return (v * scale[:, None, None] + beta.astype(np.float32)).astype(x.dtype)

def rms_norm_with_bias(x, gamma, bias, epsilon):
    v = x.astype(np.float32)
    root = np.sqrt(_total(v * v, 1)[:, None] / x.shape[-1] + np.float32(epsilon))
    return (v / root).astype(x.dtype) * gamma + bias
"""
# For each op of the example: a slip in its kernel, and what the finding must say.
FAULTS = [
    {
        "weight_norm": (
            ").sum(axes, keepdims=True))\n    return",
            ").mean(axes, keepdims=True))\n    return",
            "wrong-statistics",
            "sum(x * x) is a mean",
        ),
        "dynamic_tanh": (
            "gamma * np.tanh(alpha * v) + beta",
            "beta * np.tanh(alpha * v) + gamma",
            "affine",
            "gamma and beta are swapped",
        ),
        "grn": ("+ beta + v)", "+ beta)", "residual", "x is left out"),
        "rms_norm_with_bias": (
            "(epsilon))\n    return (v *",
            "(1e-5))\n    return (v *",
            "epsilon",
            "behaves as epsilon = 1e-05",
        ),
    },
    {
        "weight_norm": ("g.reshape(norm.shape) / norm", "1 / norm", "affine", "g is ignored"),
        "dynamic_tanh": ("np.tanh(alpha * v)", "np.tanh(v)", "affine", "alpha is ignored"),
        "grn": ("norms.mean(-1", "norms.sum(-1", "wrong-statistics", "C) is a sum"),
        "rms_norm_with_bias": (
            "(v * v).mean(-1, keepdims=True)",
            "(v * v)[:, : v.shape[1] // 8 * 8].sum(-1, keepdims=True) / v.shape[1]",
            "tail",
            "out the last",
        ),
    },
]


@pytest.fixture
def example(folder, repository):
    shutil.copy(repository / "examples/defined_ops.yaml", folder.path / "s.yaml")
    return (repository / "examples/defined_ops.py").read_text()


def test_sound_kernels_of_two_designs_pass(folder, example):
    folder.write("plain.py", example)
    folder.write("other.py", OTHER_DESIGNS)
    folder.run("verify", "s.yaml", "--impl", "plain.py", "--impl", "other.py", status=0)


@pytest.mark.parametrize("faults", FAULTS)
def test_faulty_kernels_fail_by_name(folder, example, faults):
    for right, wrong, *_ in faults.values():
        assert example.count(right) == 1
        example = example.replace(right, wrong)
    folder.write("k.py", example)
    flags = ["--dtype", "float32", "--max-elements", "2000"]
    findings = folder.verify("s.yaml", "--impl", "k.py", *flags, status=1)["findings"]
    for op, (*_, code, words) in faults.items():
        first = next(finding for finding in findings if finding["op"] == op)
        assert first["code"] == code and words in first["message"], first
        assert yaml.safe_load(first["spec"])["define"]["outputs"]


def test_a_golden_file_stands_alone_and_serves_a_c_kernel(folder):
    folder.write("specs/gated.yaml", GATED)
    folder.run("generate", status=0)
    shutil.rmtree(folder.path / "specs")
    folder.write(
        "k.c",
        """
        #include <math.h>
        #include "normcheck.h"

        static int kernel(nc_call *c) {
            if (!nc_is_op(c, "my_gated_norm")) return nc_unsupported(c, "only the gated norm");
            const nc_tensor *x = nc_input(c, "x"), *z = nc_input(c, "z"), *w = nc_input(c, "w");
            const nc_tensor *y = nc_output(c, "y");
            const size_t n = x->shape[1];
            for (size_t at = 0; at < x->shape[0] * n; at += n) {
                float squares = 0;
                for (size_t i = at; i < at + n; i++) squares += nc_get(x, i) * nc_get(x, i);
                float rstd = 1 / sqrtf(squares / n + nc_float(c, "epsilon"));
                for (size_t i = at; i < at + n; i++) {
                    float gate = nc_get(z, i) / (1 + expf(-nc_get(z, i)));
                    nc_set(y, i, nc_get(x, i) * rstd * nc_get(w, i - at) * gate);
                }
            }
            return NC_OK;
        }

        int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
        """,
    )
    flags = ["--op", "my_gated_norm", "--assume", "one-rounding", "--results", "r.h5"]
    folder.run("verify", "golden", "--impl", "k.c", *flags, status=0)
    folder.run("diff", "golden/gated.h5", "r.h5", status=0)
    explained = folder.run("explain", "float32", "golden", "--impl", "k.c", status=0).text
    assert "variance" in explained and "activation" in explained


def test_another_formula_makes_the_golden_file_stale(folder):
    folder.write("specs/gated.yaml", GATED)
    folder.write("k.py", KERNEL)
    folder.run("generate", status=0)
    folder.write("specs/gated.yaml", GATED.replace("silu", "gelu"))
    assert "stale" in folder.run("verify", "--impl", "k.py", status=2).text
    folder.write("other.yaml", GATED)
    done = folder.run("verify", "specs", "other.yaml", "--impl", "k.py", status=2)
    assert "define my_gated_norm differently" in done.text


def test_fuzz_searches_the_ops_that_the_project_defines(folder):
    folder.write("specs/gated.yaml", GATED)
    folder.write("k.py", KERNEL.replace("    with", "    w = w * (x.shape[-1] < 200)\n    with"))
    fuzz_for(folder, 100, "--impl", "k.py", "--op", "my_gated_norm", status=1)
    [found] = (folder.path / "fuzz").iterdir()
    assert yaml.safe_load(found.read_text())["shape"] == [1, 200]
    folder.run("verify", found, "--impl", "k.py", status=1)


def test_audit_closes_the_gaps_of_plain_data(folder):
    spec = GATED.replace("data: hard\n", "tolerance: {atol: 1e-2}\n")
    folder.write("s.yaml", spec)
    printed = folder.run("audit", "s.yaml", status=1).stdout
    assert "epsilon is left out" in printed
    folder.write("s.yaml", spec + printed[printed.index("---") :].partition("\n\n")[0])
    folder.run("audit", "s.yaml", status=0)


def test_a_formula_may_stand_in_braces_or_on_several_lines(folder):
    formula = "rms(x, epsilon) * w * silu(z)"
    forms = (
        f"\n    y: {formula}",
        f" {{y: {formula}}}",
        "\n    y: |\n      " + formula.replace(" *", "\n      *"),
    )
    definitions = {folder.cases(GATED.replace(forms[0], form))[0].case.define for form in forms}
    assert [definition.outputs for definition in definitions] == [(("y", formula),)]


def test_the_schema_takes_it(folder):
    schema, spec = json.loads(folder.run("schema").stdout), yaml.safe_load(GATED)
    jsonschema.validate(spec | {"inputs": {"w": "random"}}, schema)
    del spec["define"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(spec, schema)


@pytest.mark.parametrize(
    ("right", "wrong", "line", "words"),
    [
        ("silu(z)", "sillu(z)", 6, "column 23, unknown function 'sillu'. Did you mean 'silu'"),
        ("x, epsilon", "x, epsilom", 6, "column 8, unknown name 'epsilom'. Did you mean 'epsilon'"),
        ("* w", "% w", 6, "column 17, this is not understood"),
        ("* w", "\u00d7 w", 6, "column 17, '\u00d7' is not understood"),
        ("silu(z)", "silu(z", 6, "column 27, '(' was never closed"),
        ("silu(z)", "silu(z) *", 6, "invalid syntax"),
        ("silu(z)", "silu", 6, "silu is a function. Write silu(v)"),
        ("silu(z)", "z.sum()", 6, "column 23, this is not understood"),
        ("silu(z)", "__import__('os')", 6, "unknown function '__import__'"),
        ("silu(z)", "sum(z, dtype=1)", 6, "sum takes no `dtype`"),
        ("silu(z)", "z * 1e999", 6, "too large"),
        ("silu(z)", "z" + " + z" * 70, 6, "more than 64 operations are nested"),
        ("silu(z)", "(" * 400 + "z" + ")" * 400, 6, "too many nested"),
        ("silu(z)", "-" * 900 + "z", 6, "more than 64 operations are nested"),
        ("silu(z)", "z" + " + z" * 400, 6, "at most 1,000 are read"),
        ("x, epsilon", "x", 6, "Write rms(v, eps)"),
        ("x, epsilon", "x, w", 6, "this has to be a number, an attribute"),
        ("silu(z)", "silu(z) * y", 6, "y uses y"),
        ("silu(z)", "mean(z, H)", 7, "names the axis H, but this shape has only NC"),
        (" * silu(z)", "", 3, "no formula uses z"),
        ("z: all, x: all", "z: axes, x: axes", 3, "Write one, such as x: all"),
        ("w: axes", "w: axis", 3, "Did you mean 'axes'"),
        ("w: axes", "shape: axes", 3, "'shape' has another meaning"),
        ("{epsilon: 1e-6}", "{epsilon: 1e-6, z: 1}", 4, "'z' has another meaning"),
        ("1e-6}", "-1}", 4, "must not be negative"),
        ("op: my_gated_norm", "op: LayerNorm", 1, "layer_norm is built in"),
        ("  outputs:", "  output:", 5, "Did you mean 'outputs'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_definition_is_refused_with_its_place(folder, right, wrong, line, words):
    assert GATED.count(right) == 1
    with pytest.raises(NormcheckError, match=rf"(?s)spec.yaml:{line}: .*{re.escape(words)}"):
        folder.cases(GATED.replace(right, wrong))
