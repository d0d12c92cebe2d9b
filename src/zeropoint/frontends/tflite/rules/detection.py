"""Translation of the operators that pick a detector's boxes."""

import numpy as np

from zeropoint import ops
from zeropoint.errors import InvalidModel, UnsupportedModel
from zeropoint.frontends.tflite.context import Context
from zeropoint.frontends.tflite.formula_rules import formula_rule
from zeropoint.frontends.tflite.model import custom
from zeropoint.ops.checks import expect_dtype, expect_positive, expect_rank
from zeropoint.ops.terms import Term

_COUNTS = ("max_detections", "max_classes_per_detection", "detections_per_class", "num_classes")
_DELTA_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": False}
_KNOWN = {*_COUNTS, *_DELTA_SCALES, *_DEFAULTS, "nms_score_threshold", "nms_iou_threshold"}


def _options(c: Context) -> dict[str, float]:
    """Names that start with an underscore are notes of the converter, such as `_output_quantized`."""
    options = _DEFAULTS | {name: value for name, value in c.custom_options().items() if not name.startswith("_")}
    if unknown := sorted(options.keys() - _KNOWN - {"support_output_type_float_in_quantized_op"}):
        raise UnsupportedModel(f"its options have an entry ({unknown[0]!r}) that zeropoint does not know")
    if missing := sorted(_KNOWN - options.keys()):
        raise InvalidModel(f"its options lack {', '.join(missing)}")
    if wrong := [name for name, value in options.items() if not abs(value) < 2**31]:
        raise InvalidModel(f"the option {wrong[0]} is {options[wrong[0]]}")
    if not 0 < options["nms_iou_threshold"] <= 1:
        raise InvalidModel(f"nms_iou_threshold must be above 0 and at most 1, not {options['nms_iou_threshold']}")
    return options


def _next_float(x: float, towards: float) -> float:
    return float(np.nextafter(np.float32(x), np.float32(towards)))


@formula_rule(custom("TFLite_Detection_PostProcess"), 1, 3)
def _detection_post_process(c: Context, *inputs: Term) -> list[Term]:
    """Gives boxes, classes, scores and their count, all as float32."""
    deltas, scores, anchors = (x.apply(ops.Dequantize()) if x.element.is_quantized else x for x in inputs)
    options = _options(c)
    limit, labels_per_box, boxes_per_class, classes = (int(options[name]) for name in _COUNTS)
    expect_positive("limits and the number of classes", (limit, labels_per_box, classes))
    batch, _, columns = expect_rank("scores", scores.type, 3)
    if batch != 1 or columns - classes not in (0, 1):
        raise InvalidModel(f"scores of shape {list(scores.shape)} are not those of one image and {classes} classes")
    if columns == classes:
        scores = scores.apply(ops.Pad(((0, 0), (0, 0), (1, 0))))  # A background class.

    by_class = bool(options["use_regular_nms"])
    labels = 1 if by_class else min(labels_per_box, classes)
    # The op drops a score that equals its threshold and an overlap that equals its own. LiteRT keeps both.
    op = ops.DetectBoxes(
        tuple(options[name] for name in _DELTA_SCALES),
        ops.Suppression(_next_float(options["nms_iou_threshold"], np.inf)),
        _next_float(options["nms_score_threshold"], -np.inf),
        limit,
        by_class,
        boxes_per_class if by_class else labels,
        precision="float64",
    )
    best, boxes, names, count = scores.apply_many(op, deltas, anchors)

    def spread(x: Term) -> Term:
        """Room for `labels_per_box` results for each box. Regular suppression leaves all spare room at the end."""
        groups, size = (1, limit) if by_class else (limit, labels)
        spare = limit * labels_per_box // groups - size
        grouped = x.cast(np.float32).reshape(groups, size, *x.shape[2:])
        if spare:
            grouped = grouped.apply(ops.Pad(((0, 0), (0, spare), *[(0, 0)] * len(x.shape[2:]))))
        return grouped.reshape(1, limit * labels_per_box, *x.shape[2:])

    return [spread(boxes), spread(names), spread(best), count.cast(np.float32) / labels]


@formula_rule("NON_MAX_SUPPRESSION_V4", 1, 5)
@formula_rule("NON_MAX_SUPPRESSION_V5", 1, 6)
def _non_max_suppression(c: Context, boxes: Term, scores: Term, limit: Term, *numbers: Term) -> list[Term]:
    """Only the second kind has a sigma, for soft suppression, and gives the scores."""
    for x in numbers:
        expect_dtype("thresholds", x.element, ["float32"])
        expect_rank("thresholds", x.type, 0)
    overlap, least = c.contents(3).item(), c.contents(4).item()
    sigma = c.contents(5).item() if len(numbers) == 3 else 0
    if sigma < 0:
        raise InvalidModel(f"the sigma must not be negative, but is {sigma}")
    decay = ops.Decay.GAUSSIAN_OR_DROP if sigma > 0 else None
    suppression = ops.Suppression(overlap, decay, 2 * sigma, _next_float(least, np.inf))
    indices, best, count = boxes.apply_many(ops.ChooseBoxes(suppression, *c.integers(2, "limit", 1)), scores)
    return [indices, best, count] if len(numbers) == 3 else [indices, count]
