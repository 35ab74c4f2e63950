import textwrap

import pytest

pytestmark = pytest.mark.runtimes

PREAMBLE = """
import torch
import torch.nn.functional as F
from normcheck.libraries.torch import backward_of
"""
LAYER_NORM = """
op: layer_norm_backward
shape: [5, 19]
matrix: {gamma: [random, null]}
"""


@pytest.fixture
def run(folder, check):
    def run(kernels, spec, status):
        folder.write("kernels.py", PREAMBLE + textwrap.dedent(kernels))
        folder.write("spec.yaml", spec)
        return check("spec.yaml --impl kernels.py", status)

    return run


def test_one_line_gives_each_backward_kernel(run):
    kernels = """
        def layer_norm(x, gamma, beta, epsilon):
            return F.layer_norm(x, x.shape[-1:], gamma, beta, epsilon)

        def rms_norm(**case):
            return F.rms_norm(case["x"], case["x"].shape[-1:], case["gamma"], case["epsilon"])

        def group_norm(x, gamma, beta, groups, epsilon, activation, tile=128):
            assert activation is None and tile == 128
            return F.group_norm(x, groups, gamma, beta, epsilon)

        def batch_norm_train(x, running_mean, running_var, gamma, beta, momentum, epsilon):
            y = F.batch_norm(x, running_mean, running_var, gamma, beta, True, momentum, epsilon)
            return {"y": y}

        group_norm.supports = {"dtype": ["float32"], "activation": [None]}
        layer_norm_backward = backward_of(layer_norm)
        rms_norm_backward = backward_of(rms_norm)
        group_norm_backward = backward_of(group_norm)
        batch_norm_backward = backward_of(batch_norm_train)
    """
    spec = """
        shape: [3, 6, 11]
        matrix: {gamma: [random, null], epsilon: [1e-5, 0.1]}
        cases:
          - {name: layer, op: layer_norm_backward}
          - {name: rms, op: rms_norm_backward}
          - {name: group, op: group_norm_backward, attrs: {groups: 2}}
          - {name: batch, op: batch_norm_backward}
    """
    run(kernels, spec, status=0).assert_sound(16)


def test_every_input_of_a_fused_op_gets_its_gradient(run):
    kernels = """
        def softmax(x):
            return x.softmax(-1)

        def gated_rms_norm(x, z, gamma, epsilon):
            return F.rms_norm(x, x.shape[-1:], gamma, epsilon) * F.silu(z)

        def modulated_layer_norm(x, scale, shift, epsilon):
            return F.layer_norm(x, x.shape[-1:], eps=epsilon) * (1 + scale) + shift

        def add_rms_norm(x, residual, gamma, epsilon):
            summed = x + residual
            return {"y": F.rms_norm(summed, x.shape[-1:], gamma, epsilon), "residual_out": summed}

        softmax_backward = backward_of(softmax)
        gated_rms_norm_backward = backward_of(gated_rms_norm)
        modulated_layer_norm_backward = backward_of(modulated_layer_norm)
        add_rms_norm_backward = backward_of(add_rms_norm)
    """
    spec = """
        shape: [5, 19]
        cases:
          - {name: softmax, op: softmax_backward}
          - {name: gated, op: gated_rms_norm_backward, matrix: {gamma: [random, null]}}
          - {name: modulated, op: modulated_layer_norm_backward}
          - {name: add, op: add_rms_norm_backward}
    """
    run(kernels, spec, status=0).assert_sound(5)


@pytest.mark.parametrize(("returned", "status"), [("size", 0), ("size.detach() + 0 * size", 1)])
def test_a_defined_op_may_have_other_outputs_and_reuse_built_in_names(run, returned, status):
    kernels = f"""
        def _forward(x, residual, beta, running_mean, momentum):
            v = (x - running_mean) * momentum + residual * beta
            size = v.square().mean(-1)
            return {{"shifted": v, "size": {returned}}}

        mine = backward_of(_forward, outputs=["shifted", "size"])
    """
    spec = """
        op: mine
        define:
          inputs: {x: all, residual: all, beta: axes, running_mean: none}
          attrs: {momentum: 0.7}
          outputs:
            shifted: (x - running_mean) * momentum + residual * beta
            size: mean(shifted * shifted)
          backward: true
        shape: [5, 19]
    """
    assert len(run(kernels, spec, status).cases("fail" if status else "pass")) == 1


def test_a_fault_in_the_users_own_backward_is_caught(run):
    kernels = """
        def layer_norm(x, gamma, beta, epsilon):
            centred = x - x.mean(-1, keepdim=True).detach()
            y = centred * (centred.square().mean(-1, keepdim=True) + epsilon).rsqrt()
            return y if gamma is None else y * gamma + beta

        layer_norm_backward = backward_of(layer_norm)
    """
    failures = run(kernels, LAYER_NORM, status=1).cases("fail")
    assert [case["worst"]["output"] for case in failures] == ["dx", "dx"]


def test_it_supports_no_more_than_the_forward_function(run):
    kernels = """
        def layer_norm(x, gamma):
            return F.layer_norm(x, x.shape[-1:], gamma)

        layer_norm.supports = {"dtype": ["float32"]}
        layer_norm_backward = backward_of(layer_norm)
    """
    spec = """
        op: layer_norm_backward
        shape: [5, 19]
        inputs: {gamma: null}
        cases:
          - {name: plain}
          - {name: dbeta, inputs: {gamma: random}}
          - {name: epsilon, attrs: {epsilon: 0.1}}
          - {name: dtype, dtype: float16}
          - {name: in_place, in_place: true}
    """
    outcome = run(kernels, spec, status=2)
    outcome.assert_sound(1)
    assert len(outcome.cases("unsupported")) == 4
    for case in outcome.cases("unsupported"):
        assert case["id"].removeprefix("spec/") in case["reason"]


def test_a_function_that_autograd_cannot_follow_is_an_error(run):
    kernels = """
        def layer_norm(x, gamma, beta):
            return F.layer_norm(x, x.shape[-1:], gamma, beta).detach()

        layer_norm_backward = backward_of(layer_norm)
    """
    errors = run(kernels, LAYER_NORM, status=1).cases("error")
    assert ["torch.autograd.Function" in case["reason"] for case in errors] == [True, True]


def test_a_function_that_only_writes_into_out_is_refused(folder):
    folder.write("kernels.py", PREAMBLE + "layer_norm_backward = backward_of(lambda x, out: None)")
    folder.write("spec.yaml", LAYER_NORM)
    done = folder.run("verify", "spec.yaml", "--impl", "kernels.py", status=2)
    assert "needs a function that returns y" in done.text
