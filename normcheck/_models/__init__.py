"""The norm layers of real models, as cases: `check_model` and `capture`.

For torch, `watching` runs the model and sees each norm as it is called. `forms` lists the ops that
a layer could be, and `recognition` chooses one by trying the layer's class. For ONNX, `onnx_sites`
finds the norms in the graph, and `onnx_run` gets their tensors. Either way, a *reading* of a layer
turns its tensors into a case (`layers`), which is then judged, or written as a spec (`specs`).
"""
