"""Dietary logs from wearable-camera frames."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from platelog.errors import PlatelogError

if TYPE_CHECKING:
    from platelog.analysis.reader import LogReader, open_log

__all__ = ["LogReader", "PlatelogError", "open_log"]

# The libraries read these variables at import, so they must be set first.
os.environ["GX_ANALYTICS_ENABLED"] = "false"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # oneDNN prints a notice, and only training would use it.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def __getattr__(name: str) -> Any:
    """Import the reader lazily, so that commands that read no log do not load DuckDB and Arrow."""
    if name in ("LogReader", "open_log"):
        return getattr(import_module("platelog.analysis.reader"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
