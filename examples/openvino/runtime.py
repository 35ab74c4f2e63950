import openvino as ov

core = ov.Core()


def run(model, inputs):
    # Without the hint, a CPU that has bfloat16 computes in that.
    hint = {"INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(core.read_model(model), "CPU", hint)
    return {port.any_name: array for port, array in compiled(inputs).items()}


run.supports = {"dtype": ["float32"]}
