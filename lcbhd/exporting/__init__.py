"""A YOLO as one ONNX file, from an image's bytes to its detections."""

from lcbhd.exporting.exporting import export

__all__ = ["export"]
