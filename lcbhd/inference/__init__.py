"""From weights and images to detections: `Detector`, and `predict`."""
