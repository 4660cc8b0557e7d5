"""Modelyard: one Ray Serve cluster for TensorFlow, JAX and MXNet models."""

from modelyard.core.errors import (
    ConfigError,
    DeadlineExceeded,
    InferenceFailed,
    InvalidRequest,
    LoadError,
    ModelUnavailable,
    ModelyardError,
    NotFound,
    Overloaded,
    TooLarge,
    Unauthorized,
    Unsupported,
)

__all__ = [
    "ConfigError",
    "DeadlineExceeded",
    "InferenceFailed",
    "InvalidRequest",
    "LoadError",
    "ModelUnavailable",
    "ModelyardError",
    "NotFound",
    "Overloaded",
    "TooLarge",
    "Unauthorized",
    "Unsupported",
]
