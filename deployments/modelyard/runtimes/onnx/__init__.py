"""`type: onnx`, on ONNX Runtime."""

import os

# Its wheels send usage events to their publisher, unless this is set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
