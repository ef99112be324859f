"""Choosing the device and the precision for this machine."""

import ctypes
import platform

import torch

from kneeoa.errors import UserError


def choose_device(wanted: str = "auto") -> str:
    """`cuda`, `mps` or `cpu`: the one wanted, or the first that is available."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    usable = [name for name, found in available.items() if found] + ["cpu"]
    wanted = {"auto": usable[0], "gpu": "mps" if available["mps"] else "cuda"}.get(wanted, wanted)
    if wanted not in usable:
        raise UserError(f"This machine has no {wanted} device. Use auto or {' or '.join(usable)}.")
    return wanted


def choose_precision(device: str) -> str:
    """Lightning's name of the fastest safe precision. Emulated bf16 is slower than fp32."""
    if device == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
    return "bf16-mixed" if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else "32-true"


def memory_format(device: str, precision: str) -> torch.memory_format:
    """Channels-last suits oneDNN, and a GPU's tensor cores at half precision."""
    faster = device == "cpu" or (device == "cuda" and precision != "32-true")
    return torch.channels_last if faster else torch.contiguous_format


def keep_freed_memory() -> None:
    """Stops glibc from returning each large tensor to the kernel and faulting it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_threshold, 2**30)
