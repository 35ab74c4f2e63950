import openvino as ov

core = ov.Core()


def run(model, inputs):
    compiled = core.compile_model(
        core.read_model(model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    return {port.any_name: array for port, array in compiled(inputs).items()}
