import pytest

pytestmark = pytest.mark.runtimes

STANDARD = "--suite standard --max-elements 4096 --impl litert"
RESOLVERS = ["builtin", "no-delegates", "reference"]


def test_the_standard_suite_finds_the_reference_lrns_short_window(check):
    outcome = check(f"{STANDARD} --impl-option resolver=reference --op lrn", status=1)
    assert outcome.cause("lrn") == "window"
    assert "one channel short" in outcome.finding("lrn")["message"]
    assert "BUILTIN_REF" in outcome.report["device"]


def test_the_standard_suite_finds_the_optimized_lrns_sliding_sum(check):
    outcome = check(f"{STANDARD} --op lrn", status=1)
    assert "a sliding sum" in outcome.finding("lrn")["message"]
    assert len(outcome.cases("pass")) >= 12


@pytest.mark.parametrize("resolver", ["builtin", "reference"])
def test_l2_norm_and_data_movement_pass(check, resolver):
    ops = ["l2_norm", "batch_to_space_nd", "space_to_batch_nd"]
    arguments = f"--suite upstream --impl-option resolver={resolver} --op {' --op '.join(ops)}"
    outcome = check(f"{STANDARD} {arguments}", status=0)
    for dtype in ("float32", "int8", "uint8"):
        outcome.assert_sound(12, op="l2_norm", dtype=dtype)
        for op in ops[1:]:
            outcome.assert_sound(1, op=op, dtype=dtype)


def test_an_unknown_resolver_is_refused(folder):
    command = f"verify {STANDARD} --op lrn --impl-option resolver=fast"
    assert ", ".join(RESOLVERS) in folder.run(*command.split(), status=2).text


def test_xnnpack_takes_none_of_the_ops_so_two_resolvers_are_one(bench, monkeypatch):
    from ai_edge_litert.interpreter import Interpreter

    ran, invoke = [], Interpreter.invoke

    def noting(interpreter):
        ran.extend(op["op_name"] for op in interpreter._get_ops_details())
        invoke(interpreter)

    monkeypatch.setattr(Interpreter, "invoke", noting)
    spec = """
        layout: NHWC
        shape: [4, 2, 2, 8]
        cases:
          - {name: l2, op: l2_norm, attrs: {axes: C}}
          - {name: lrn, op: lrn, attrs: {size: 3}}
          - {name: spread, op: batch_to_space_nd, attrs: {block_shape: [2, 2]}}
          - {name: gather, op: space_to_batch_nd, attrs: {block_shape: [2, 2]}}
    """
    for resolver in ("builtin", "no-delegates"):
        bench.run("litert", spec, in_process=True, options={"resolver": resolver})
    assert len(ran) == 8
    assert "DELEGATE" not in ran
