"""Which device a JAX model runs on, and in which precision."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from modelyard.core.cache import cache_folder
from modelyard.core.contracts import LoadOptions, Precision

EXACT = jax.lax.Precision.HIGHEST
"""Give this to every matmul: without it a GPU rounds float32 operands to TensorFloat-32."""


@dataclass(frozen=True)
class Placement:
    device: Any
    dtype: Any
    """Of the matmuls' operands: `jnp.float32` or `jnp.bfloat16`."""

    @property
    def description(self) -> str:
        if self.device.platform == "cpu":
            return "cpu"
        return f"{self.device.platform}:{self.device.id} ({self.device.device_kind})"


def place(options: LoadOptions) -> Placement:
    """Choose the device and precision, and keep compiled programs on disk from now on."""
    enable_compilation_cache()
    device = jax.devices()[0] if options.gpu else jax.devices("cpu")[0]
    return Placement(device, choose_dtype(options.precision, device))


def choose_dtype(precision: Precision, device: Any) -> Any:
    if precision == "bfloat16" or (precision == "auto" and has_bfloat16(device)):
        return jnp.bfloat16
    return jnp.float32


def has_bfloat16(device: Any) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulating it is slower than float32."""
    if device.platform == "cpu":
        with contextlib.suppress(OSError):
            return bool(
                {"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split())
            )
        return False
    capability = str(getattr(device, "compute_capability", ""))
    if capability.replace(".", "").isdigit():
        return float(capability) >= 8
    return bool(device.platform == "tpu")


def enable_compilation_cache() -> None:
    """Keep XLA's programs between runs, in JAX's own folder if the user has named one."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("xla")))
    # By default only programs that took a second are kept, and ours are many and small.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
