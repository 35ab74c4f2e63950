from normcheck._runners.libraries.calling import import_onnxruntime as import_onnxruntime  # MOVED
