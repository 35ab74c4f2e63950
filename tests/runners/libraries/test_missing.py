import pytest


@pytest.mark.parametrize(
    ("impl", "module"),
    [("torch", "torch"), ("onnxruntime", "onnx"), ("litert", "ai_edge_litert")],
)
def test_a_missing_library_names_its_extra(folder, impl, module):
    hider = folder.write("hide/sitecustomize.py", f"import sys; sys.modules[{module!r}] = None")
    command = f"verify --suite upstream --op instance_norm --impl {impl}".split()
    done = folder.run(*command, status=2, env={"PYTHONPATH": str(hider.parent)})
    assert f"pip install '.[{impl}]'" in done.text
