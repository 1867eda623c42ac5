"""Keeps a compiled loop as machine code, which a later process can load without Numba.

To import Numba and have it read its own cache takes a third of a second, which is most of what a
short run spends in the kernel. Where this copy cannot be written or used, that cache still serves.
"""

import ctypes
import hashlib
import importlib
import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import llvmlite
from llvmlite import binding

from cmgf.files import replacing

if TYPE_CHECKING:
    from numba.core.ccallback import CFunc

# What Numba's wrapper of a loop would call to report an exception.
_ERROR_HANDLERS = (
    "numba_gil_ensure",
    "numba_gil_release",
    "numba_unpickle",
    "numba_runtime_build_excinfo_struct",
    "numba_do_raise",
)
_DIGEST_BYTES = hashlib.sha256().digest_size
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Native(NamedTuple):
    """A C function that returns an integer. `owner` holds the memory at its address."""

    address: int
    is_float: list[bool]  # by argument; the others are integers or addresses
    owner: object


def declare(symbol: str) -> None:
    """Let compiled code call one of SciPy's Cython functions by its full name."""
    module, _, name = symbol.rpartition(".")
    capsule = importlib.import_module(module).__pyx_capi__[name]
    binding.add_symbol(symbol, _capsule_pointer(capsule, _capsule_name(capsule)))


def host_features() -> str:
    """The extensions that this processor has (+) and lacks (-), if LLVM can tell."""
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:
        return ""


def keep(name: str, code: "CFunc", is_float: list[bool]) -> None:
    """Write the machine code of a loop that has just been compiled, if that can be done."""
    with suppress(OSError, AttributeError):  # Numba has no public way to ask for the code
        _, _, (machine_code, _) = code._library.serialize_using_object_code()
        module = binding.parse_assembly(code.inspect_llvm())
        values = [*module.functions, *module.global_variables]
        symbols = [v.name for v in values if v.is_declaration and not v.name.startswith("llvm.")]
        content = json.dumps([code.native_name, is_float, symbols]).encode() + b"\n" + machine_code
        with replacing(_path(name)) as file:
            file.write(hashlib.sha256(content).digest() + content)


def load(name: str) -> Native | None:
    """The loop that was kept under this name, if it is whole and all that it calls is here."""
    try:
        saved = _path(name).read_bytes()
    except OSError:
        return None
    digest, content = saved[:_DIGEST_BYTES], saved[_DIGEST_BYTES:]
    if hashlib.sha256(content).digest() != digest:
        return None
    header, _, machine_code = content.partition(b"\n")
    entry, is_float, symbols = json.loads(header)

    engine = _engine()
    for symbol in symbols:
        if symbol.startswith("scipy."):
            declare(symbol)
        elif not (symbol in _ERROR_HANDLERS or binding.address_of_symbol(symbol)):
            return None  # LLVM would end the process
    engine.add_object_file(binding.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    return Native(engine.get_function_address(entry), is_float, engine)


def _engine() -> binding.ExecutionEngine:
    """A linker for one loop. The `_ERROR_HANDLERS` are traps there, since no loop raises."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    trap = "define void @{}() {{ call void @llvm.trap() unreachable }}"
    lines = ["declare void @llvm.trap()", *map(trap.format, _ERROR_HANDLERS)]
    module = binding.parse_assembly("\n".join(lines))
    machine = binding.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    return binding.create_mcjit_compiler(module, machine)


def _path(name: str) -> Path:
    folder = os.environ.get("NUMBA_CACHE_DIR") or Path(__file__).with_name("__pycache__")
    return Path(folder, f"{name}.{_platform()}.loop")


@cache
def _platform() -> str:
    """A digest of what machine code depends on, besides its source."""
    host = binding.get_process_triple(), binding.get_host_cpu_name(), host_features()
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return hashlib.sha256(repr((llvmlite.__version__, host, settings)).encode()).hexdigest()[:12]
