"""What an export is asked to be."""

from dataclasses import dataclass
from typing import Literal

Quantization = Literal["none", "float16", "int8"]


@dataclass(frozen=True)
class Settings:
    length: int = 64
    batch: int = 1
    quantize: Quantization = "none"
    kv_cache: bool = False
