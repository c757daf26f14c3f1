"""The models on offer, their switches, and the weights file. Importing this loads no framework."""

from lcbhd.models.registry import MODELS, OURS, RCNNSwitches, Switches, framework, is_rcnn, resolve

__all__ = ["MODELS", "OURS", "RCNNSwitches", "Switches", "framework", "is_rcnn", "resolve"]
