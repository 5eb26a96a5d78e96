"""The benchmark. It never imports pfa_onnx, so a fault in the product cannot hide in the product's own score."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
