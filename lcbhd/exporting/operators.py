# mypy: ignore-errors
"""What comes before and after the network, in ONNX Script.

The tests hold these to `data.images.resize`, `yolo.inference` and `detections.voting`, which use
OpenCV and sparse matrices and so cannot be exported themselves.
"""

import numpy as np
from onnx import ModelProto, numpy_helper
from onnxscript import DOUBLE, FLOAT, INT64, UINT8, script
from onnxscript import opset20 as op

from lcbhd.data.images import GREY
from lcbhd.detections.voting import LOWEST_VOTE, SAME
from lcbhd.recipes import STRIDE

OPSET, CHUNK = 20, 256  # boxes that are voted on at a time


@script()
def _resample(image, count):
    """To `count` rows, each the mean of the rows that it covers, over at least one row's height.

    That is OpenCV's area rule when shrinking, and its linear rule when enlarging.
    """
    rows = op.Cast(op.Shape(image, end=1), to=FLOAT.dtype)
    step = rows / op.Cast(count, to=FLOAT.dtype)
    half = op.Max(step, 1.0) / 2.0
    places = op.Cast(op.Range(0, op.Squeeze(count), 1), to=FLOAT.dtype)
    centres = op.Min(op.Max((places + 0.5) * step, half), rows - half)
    total = op.Constant(value_float=0.0)
    for tap in range(op.Cast(op.Squeeze(op.Ceil(2.0 * half)), to=INT64.dtype) + 1):
        row = op.Floor(centres - half) + op.Cast(tap, to=FLOAT.dtype)
        share = op.Relu(op.Min(row + 1.0, centres + half) - op.Max(row, centres - half))
        taken = op.Gather(image, op.Cast(op.Clip(row, 0.0, op.Squeeze(rows) - 1.0), to=INT64.dtype))
        total = total + op.Cast(taken, to=FLOAT.dtype) * op.Unsqueeze(share / (2.0 * half), [1, 2])
    return total


def before(imgsz: int, zoom: float, familiar: float) -> ModelProto:
    """An image gets the long side `imgsz`. One that is longer than `familiar` gets `zoom`."""
    imgsz, familiar = float(imgsz), float(familiar)
    factor = numpy_helper.from_array(np.array(zoom, np.float64))  # a literal would be float32

    @script()
    def prepare(
        image: UINT8["height", "width", 3],  # noqa: F821
    ) -> (FLOAT[1, 3, None, None], FLOAT[4], FLOAT[4]):
        shape = op.Cast(op.Shape(image, end=2), to=DOUBLE.dtype)
        side = op.ReduceMax(shape)
        zoomed = op.Max(op.Round(side * op.Constant(value=factor)), op.CastLike(1.0, side))
        wanted = op.Where(side > op.CastLike(familiar, side), zoomed, op.CastLike(imgsz, side))
        small = op.Max(op.Cast(op.Round(shape * (wanted / side)), to=INT64.dtype), 1)
        columns = op.Transpose(_resample(image, small[0:1]), perm=[1, 0, 2])
        pixels = op.Round(op.Transpose(_resample(columns, small[1:2]), perm=[2, 1, 0]))
        padding = op.Concat(op.Constant(value_ints=[0, 0]), op.Mod(-small, STRIDE), axis=0)
        padded = op.Pad(pixels, padding, op.CastLike(GREY, pixels), [1, 2])
        batch = op.Unsqueeze(padded / 255.0, [0])
        size = op.Cast(op.Gather(shape, [1, 0, 1, 0]), to=FLOAT.dtype)
        to_image = size / op.Cast(op.Gather(small, [1, 0, 1, 0]), to=FLOAT.dtype)
        return batch, size, to_image

    return prepare.to_model_proto()


@script()
def _corners(boxes):
    return op.Concat(
        boxes[:, 0:2] - boxes[:, 2:4] / 2.0, boxes[:, 0:2] + boxes[:, 2:4] / 2.0, axis=1
    )


@script()
def _iou(a, b):
    """Of corners that lie along the first axis."""
    sides = op.Relu(op.Min(a[2:4], b[2:4]) - op.Max(a[0:2], b[0:2]))
    shared = sides[0] * sides[1]
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


@script()
def _inverse(matrices):
    """(n, 4, 4), positive definite, by Gauss-Jordan elimination. ONNX has no operator for it."""
    identity = op.CastLike(op.EyeLike(op.ConstantOfShape([4, 4])), matrices)
    both = op.Concat(matrices, op.Expand(identity, op.Shape(matrices)), axis=2)
    for index in range(4):
        pivot = op.Unsqueeze(index, [0])
        column, row = op.Gather(both, pivot, axis=2), op.Gather(both, pivot, axis=1)
        row = row / op.Gather(row, pivot, axis=2)
        both = both - (column - op.Gather(identity, pivot, axis=1)) * row
    return both[:, :, 4:8]


@script()
def _covariance(factors):
    wide = op.Cast(factors, to=DOUBLE.dtype)
    return wide @ op.Transpose(wide, perm=[0, 2, 1])


@script()
def _voted(corners, labels, scores, boxes, factors):
    """`corners` after a vote. The last three are those of every cell."""
    places = op.NonZero(scores > LOWEST_VOTE)
    weights = op.GatherND(scores, op.Transpose(places))
    voters = op.Gather(boxes, places[1])
    precision = _inverse(_covariance(op.Gather(factors, places[1])))
    pull = precision @ op.Unsqueeze(op.Cast(voters, to=DOUBLE.dtype), [2])
    ballots = op.Reshape(op.Concat(precision, pull, axis=2), [-1, 20])
    sums = op.Cast(op.ConstantOfShape([0, 20]), to=DOUBLE.dtype)
    for index in range(op.Squeeze(op.Shape(labels) + (CHUNK - 1)) / CHUNK):
        start = op.Unsqueeze(index, [0]) * CHUNK
        ours, own = op.Slice(corners, start, start + CHUNK), op.Slice(labels, start, start + CHUNK)
        # NMS lists its boxes class by class, so most voters are of no class in this chunk.
        some = op.NonZero((places[0] >= op.ReduceMin(own)) & (places[0] <= op.ReduceMax(own)))[0]
        theirs = op.Unsqueeze(op.Transpose(_corners(op.Gather(voters, some))), [1])
        same = _iou(op.Unsqueeze(op.Transpose(ours), [2]), theirs) >= SAME
        same = same & (op.Unsqueeze(own, [1]) == op.Gather(places[0], some))
        votes = op.Where(same, op.Gather(weights * weights, some), 0.0)
        sums = op.Concat(sums, op.Cast(votes, to=DOUBLE.dtype) @ op.Gather(ballots, some), axis=0)
    sums = op.Reshape(sums, [-1, 4, 5])
    means = op.Squeeze(_inverse(sums[:, :, 0:4]) @ sums[:, :, 4:5], [2])
    moved = _corners(op.Cast(means, to=FLOAT.dtype))  # not a number, where nothing has voted
    near = _iou(op.Transpose(corners), op.Transpose(moved)) >= SAME
    return op.Where(op.Unsqueeze(near, [1]), moved, corners)


def after(iou: float, lowest: float, most: int, merge: bool, factor: float) -> ModelProto:
    """NMS over the best `most` boxes, box voting if `merge`, and the covariance × `factor`."""

    @script()
    def finish(
        cell_boxes: FLOAT[None, 4],
        cell_scores: FLOAT[None, None],
        cell_factors: FLOAT[None, 4, 4],
        size: FLOAT[4],
        to_image: FLOAT[4],
    ) -> (FLOAT["boxes", 4], FLOAT["boxes"], INT64["boxes"], DOUBLE["boxes", 4, 4]):  # noqa: F821
        centred, factors = cell_boxes * to_image, cell_factors * op.Unsqueeze(to_image, [1])
        flat = op.Reshape(cell_scores, [-1])
        passed = op.Concat(
            op.Compress(flat, flat > lowest), op.Constant(value_floats=[lowest]), axis=0
        )
        room = op.Max(op.Shape(cell_boxes, end=1) / 4, most)  # more in a very large image
        best, _ = op.TopK(passed, op.Min(room + 1, op.Shape(passed)))
        batch, scored = op.Unsqueeze(centred, [0]), op.Unsqueeze(cell_scores, [0])
        kept = op.NonMaxSuppression(
            batch, scored, room, iou, op.ReduceMin(best), center_point_box=1
        )
        kept_scores = op.GatherND(scored, kept)
        kept = op.Transpose(kept)
        corners = _corners(op.Gather(centred, kept[2]))
        if merge:
            corners = _voted(corners, kept[1], cell_scores, centred, factors)
        corners = op.Min(op.Relu(corners), size)
        inside = op.ReduceMin(corners[:, 2:4] - corners[:, 0:2], [1], keepdims=0) > 0.0
        rows = op.NonZero(inside)[0]
        scores, order = op.TopK(op.Gather(kept_scores, rows), op.Shape(rows))
        rows = op.Gather(rows, order)
        boxes = op.Gather(corners, rows)
        labels = op.Gather(kept[1], rows)
        raw = _covariance(op.Gather(factors, op.Gather(kept[2], rows)))
        covariance = raw * op.CastLike(factor, raw)
        return boxes, scores, labels, covariance

    return finish.to_model_proto()
