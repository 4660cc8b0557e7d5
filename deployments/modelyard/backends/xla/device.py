"""Which devices a JAX model runs on, and in which precision."""

import contextlib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from modelyard.backends.disk_space import saving_compiled_code
from modelyard.core.cache import cache_folder
from modelyard.core.contracts import LoadOptions, Precision
from modelyard.core.errors import LoadError

_AXIS = "partition"
EXACT = jax.lax.Precision.HIGHEST
"""Give this to every matmul: without it a GPU rounds float32 operands to TensorFloat-32."""


@dataclass(frozen=True)
class Placement:
    devices: tuple[Any, ...]
    """One for each partition."""
    dtype: Any
    """Of the matmuls' operands: `jnp.float32` or `jnp.bfloat16`."""
    tries_int8: bool = False
    """Whether a transformer is to be quantised, if it can be, from its weights in float32."""

    @property
    def whole_steps(self) -> bool:
        """Whether a whole step is compiled at once, as suits an accelerator, or each layer."""
        return bool(self.device.platform != "cpu")

    @property
    def device(self) -> Any:
        return self.devices[0]

    @property
    def description(self) -> str:
        partitions = f", {len(self.devices)} partitions" if len(self.devices) > 1 else ""
        if self.device.platform == "cpu":
            return f"cpu{partitions}"
        return f"{self.device.platform}:{self.device.id} ({self.device.device_kind}){partitions}"

    @property
    def shares_host_memory(self) -> bool:
        """Whether NumPy can read a weight in full precision, without a copy."""
        return self.description == "cpu" and self.dtype == jnp.float32

    @property
    def everywhere(self) -> Sharding:
        """A whole copy on each device: for everything but the weights' matrices."""
        return self._sharding()

    def put(self, weight: Any, dtype: Any = np.float32) -> Any:
        """Move a weight to the devices. A matrix is split along its first axis that divides."""
        weight = np.asarray(weight, dtype, order="C")
        if weight.ndim != 2:
            return jax.device_put(weight, self.everywhere)
        for axis, size in enumerate(weight.shape):
            if size % len(self.devices) == 0:
                return jax.device_put(weight, self._sharding(*[None] * axis, _AXIS))
        raise LoadError(
            f"A weight of shape {weight.shape} cannot be split into {len(self.devices)} partitions",
            "Set partitions to a number that divides the model's width.",
        )

    def _sharding(self, *axes: str | None) -> Sharding:
        if len(self.devices) == 1:
            return SingleDeviceSharding(self.device)
        return NamedSharding(Mesh(self.devices, (_AXIS,)), PartitionSpec(*axes))


def place(options: LoadOptions) -> Placement:
    """Choose the devices and precision, and keep compiled programs on disk from now on."""
    enable_compilation_cache()
    if not options.gpu:
        # JAX starts all its platforms at once, and so would take memory on every card.
        jax.config.update("jax_platforms", "cpu")
    elif jax.config.values["jax_platforms"] == "cpu":
        options.warn(
            "The model was given a GPU, but JAX is held to the CPU in this process: by "
            "JAX_PLATFORMS, or by an earlier model that was given none."
        )
    wanted = options.partitions
    if wanted > max(1, jax.config.values["jax_num_cpu_devices"]):
        with contextlib.suppress(RuntimeError):  # too late, if JAX has started
            jax.config.update("jax_num_cpu_devices", wanted)
    devices = jax.devices() if options.gpu else jax.devices("cpu")
    if len(devices) < wanted:
        raise LoadError(
            f"partitions is {wanted}, but JAX has {len(devices)} {devices[0].platform} device(s)",
            f"Load the model in a new process, or start this one with JAX_NUM_CPU_DEVICES={wanted}."
            if devices[0].platform == "cpu"
            else "Give the model a GPU for each partition.",
        )
    on_one_cpu = devices[0].platform == "cpu" and wanted == 1
    if options.precision == "int8" and not on_one_cpu:
        raise LoadError(
            "precision int8 runs on a CPU, in one partition",
            "Set gpus to 0 and leave partitions out, or choose another precision.",
        )
    if options.precision == "int8" or (options.precision == "auto" and on_one_cpu and has_int8()):
        return Placement((devices[0],), jnp.float32, tries_int8=True)
    return Placement(tuple(devices[:wanted]), choose_dtype(options.precision, devices[0]))


def choose_dtype(precision: Precision, device: Any) -> Any:
    if precision == "bfloat16" or (precision == "auto" and has_bfloat16(device)):
        return jnp.bfloat16
    return jnp.float32


def has_bfloat16(device: Any) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulating it is slower than float32."""
    if device.platform == "cpu":
        return bool({"avx512_bf16", "amx_bf16"} & _cpu_flags())
    capability = str(getattr(device, "compute_capability", ""))
    if capability.replace(".", "").isdigit():
        return float(capability) >= 8
    return bool(device.platform == "tpu")


def has_amx() -> bool:
    return "amx_bf16" in _cpu_flags()


def has_avx512() -> bool:
    return "avx512f" in _cpu_flags()


def has_int8() -> bool:
    """Whether this is a CPU that the int8 kernels were written for, and they can be compiled."""
    return "avx2" in _cpu_flags() and find_spec("numba") is not None


def _cpu_flags() -> set[str]:
    with contextlib.suppress(OSError):
        return set(Path("/proc/cpuinfo").read_text().split())
    return set()


def enable_compilation_cache() -> None:
    """Keep XLA's programs between runs, in JAX's own folder if the user has named one."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        with saving_compiled_code():
            jax.config.update("jax_compilation_cache_dir", str(cache_folder("xla")))
    # By default only programs that took a second are kept, and ours are many and small.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
