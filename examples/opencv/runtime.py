import cv2
import numpy as np


def run(model, inputs):
    net = cv2.dnn.readNetFromONNX(np.frombuffer(model, np.uint8))
    for name, array in inputs.items():
        net.setInput(array, name)
    names = net.getUnconnectedOutLayersNames()
    return dict(zip(names, net.forward(names), strict=True))


run.supports = {"dtype": ["float32"]}
run.refusals = ["cannot be loaded by the DNN engine", "input dimension >= 3 is required"]
