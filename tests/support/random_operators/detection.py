"""Operators that pick boxes."""

import numpy as np

from support.random_operators.basics import between, generates, pick, tensor
from support.tflite_writer import Operator, Tensor, constant, variable

POST_PROCESS = "TFLite_Detection_PostProcess"


@generates(POST_PROCESS, ["uint8", "float32"])
def post_process(rng, name, dtype):
    """Each place in the results gets a box, since LiteRT leaves the spare ones unwritten."""
    count, classes, limit = between(rng, 150, 250), between(rng, 2, 9), between(rng, 1, 8)
    deltas = tensor(rng, dtype, (1, count, pick(rng, 4, 6)))
    anchors = np.concatenate([rng.uniform(0, 1, (count, 2)), rng.uniform(0.1, 0.5, (count, 2))], 1)
    scores = rng.random((1, count, classes + between(rng, 0, 1)))
    if dtype == "uint8":
        anchors, scores = constant(anchors * 255, dtype, 1 / 255), variable(scores * 256, dtype, 1 / 256)
    else:
        anchors, scores = constant(anchors, dtype), variable(scores, dtype)
    options = {
        "y_scale": 10.0,
        "x_scale": 9.0,
        "h_scale": 5.0,
        "w_scale": 6.5,
        "use_regular_nms": pick(rng, False, True),
    }
    # The order of a box's equal classes is up to the C++ library.
    labels = 1 if options["use_regular_nms"] or dtype == "uint8" else between(rng, 1, classes)
    options |= {"max_detections": limit, "max_classes_per_detection": labels, "num_classes": classes}
    options |= {"nms_score_threshold": 0.25, "nms_iou_threshold": rng.uniform(0.1, 0.6)}
    options |= pick(rng, {}, {"detections_per_class": between(rng, 1, 4)})
    return Operator(name, [deltas, scores, anchors], [Tensor("float32") for _ in range(4)], custom_options=options)


@generates("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", ["float32"])
def suppression(rng, name, dtype):
    count = between(rng, 1, 60)
    inputs = [
        variable(rng.random((count, 4)), dtype),
        variable(rng.random(count), dtype),
        constant(between(rng, 1, 30)),
    ]
    inputs += [constant(rng.uniform(0.1, 0.7), dtype), constant(rng.uniform(0, 0.5), dtype)]
    if name.endswith("4"):
        return Operator(name, inputs, [Tensor("int32"), Tensor("int32")])
    sigma = constant(pick(rng, 0, rng.uniform(0.1, 1)), dtype)
    return Operator(name, [*inputs, sigma], [Tensor("int32"), Tensor(dtype), Tensor("int32")])
