"""The standard suite asks of a kernel all that it has opted into, and nothing else."""

import pytest

# Sound, unless y is x: the second pass reads x after the first has written y.
C_KERNEL = """
#include <math.h>
%s
#include "normcheck.h"

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "l2_norm")) return nc_unsupported(call, "only l2_norm");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    if (!nc_is(x, "float32", "NC") || !nc_is(y, "float32", "NC")) return NC_UNSUPPORTED;
    const double epsilon = nc_float(call, "epsilon");
    for (size_t n = 0; n < x->n; n++) {
        const float *from = (const float *)x->data + n * x->c;
        float *to = (float *)y->data + n * x->c;
        double sum = 0;
        for (size_t c = 0; c < x->c; c++) sum += (double)from[c] * from[c], to[c] = 0;
        for (size_t c = 0; c < x->c; c++) to[c] = from[c] / fmax(sqrt(sum), epsilon);
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
"""
PYTHON_KERNEL = """
import numpy as np

def l2_norm(x, epsilon, out):
    assert x.dtype.name in ("float32", "float16", "bfloat16")
    norm = np.sqrt(np.square(x, dtype=float).sum(-1, keepdims=True))
    out[...] = 0
    out[...] = x / np.maximum(norm, epsilon)

l2_norm.promises = %r
"""
SMALL = ("--suite=standard", "--op=l2_norm", "--max-elements=1000")


@pytest.fixture(params=["k.c", "k.py"])
def promising(request, folder):
    def write(*promises):
        line = f'#define NORMCHECK_PROMISES "{" ".join(promises)}"'
        folder.write("k.c", C_KERNEL % line)
        folder.write("k.py", PYTHON_KERNEL % list(promises))
        return "--impl", request.param

    return write


def names(report, status):
    cases = (case for case in report["cases"] if case["status"] == status)
    return {case["id"].partition("/")[2].partition("[")[0] for case in cases}


def test_nothing_is_assumed_and_a_note_says_what_is_left_out(folder, promising):
    report = folder.verify(*SMALL, *promising(), status=0)
    optional = {"in_place", "unaligned", "padded_rows", "strides", "float64", "int16", "tiles"}
    assert optional <= names(report, "unsupported") - names(report, "pass")
    [note] = report["notes"]
    assert "does not promise them: in_place, unaligned" in note


def test_what_is_promised_is_tested(folder, promising):
    report = folder.verify(*SMALL, *promising("in_place", "unaligned"), status=1)
    assert names(report, "fail") == {"in_place"} and "unaligned" in names(report, "pass")


def test_to_list_in_place_in_supports_is_to_promise_it(folder):
    folder.write("k.py", PYTHON_KERNEL % [] + "l2_norm.supports = {'in_place': [False, True]}")
    assert names(folder.verify(*SMALL, "--impl=k.py", status=1), "fail") == {"in_place"}


def test_the_guards_suite_waits_for_no_promise(folder, promising):
    flags = ("--suite=guards", "--op=l2_norm", "-k", "/in_place")
    assert names(folder.verify(*flags, *promising(), status=1), "fail") == {"in_place"}


def test_a_misspelt_promise_is_refused(folder, promising):
    done = folder.run("verify", *SMALL, *promising("inplace"), status=2)
    assert "Did you mean 'in_place'" in done.text


SAVED_Y = {
    "k.c": """
        #include "normcheck.h"

        static int kernel(nc_call *call) {
            const nc_tensor *y = nc_input(call, "y"), *dy = nc_input(call, "dy");
            const nc_tensor *dx = nc_output(call, "dx");
            for (size_t row = 0; row < y->count; row += y->c) {
                double dot = 0;
                for (size_t i = row; i < row + y->c; i++) dot += nc_get(y, i) * nc_get(dy, i);
                for (size_t i = row; i < row + y->c; i++)
                    nc_set(dx, i, nc_get(y, i) * (nc_get(dy, i) - dot));
            }
            return NC_OK;
        }

        int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
        """,
    "k.py": """
        def softmax_backward(y, dy):
            return y * (dy - (y * dy).sum(-1, keepdims=True))
        """,
}


@pytest.mark.parametrize("name", SAVED_Y)
def test_the_backward_pass_of_a_softmax_may_read_the_saved_y_in_place_of_x(folder, name):
    folder.write(name, SAVED_Y[name])
    folder.write("s.yaml", "{op: softmax_backward, shape: [9, 40], data: hard}")
    assert folder.verify("s.yaml", "--impl", name, status=0)["summary"]["pass"] == 1


MODULATED = """
#include <math.h>
#include "normcheck.h"

static int kernel(nc_call *call) {
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    const nc_tensor *scale = nc_input(call, "scale"), *shift = nc_input(call, "shift");
    if (!nc_is(x, "float32", "NC") || !nc_is(y, "float32", "NC")) return NC_UNSUPPORTED;
    const double epsilon = nc_float(call, "epsilon");
    %s
    for (size_t n = 0; n < x->n; n++) {
        const float *row = (const float *)x->data + n * nc_stride(x, 0);
        double mean = 0, variance = 0;
        for (size_t c = 0; c < x->c; c++) mean += (double)row[c] / x->c;
        for (size_t c = 0; c < x->c; c++) variance += pow(row[c] - mean, 2) / x->c;
        for (size_t c = 0, at = n * x->c; c < x->c; c++, at++) {
            const double xhat = (row[c] - mean) / sqrt(variance + epsilon);
            nc_set(y, n * nc_stride(y, 0) + c, xhat * (1 + nc_get(scale, at)) + nc_get(shift, at));
        }
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
"""


@pytest.mark.parametrize(
    ("line", "status"), [("", 0), ("nc_stride(scale, 0), nc_stride(shift, 0);", 1)]
)
def test_a_parameter_has_gaps_only_for_a_kernel_that_asks_for_its_strides(folder, line, status):
    folder.write("k.c", MODULATED % line)
    flags = ("--suite=standard", "--op=modulated_layer_norm", "-k", "/strides", "--impl=k.c")
    assert folder.verify(*flags, status=status)["summary"]["pass"] > 0
