"""From LLVM IR to object code, and from object code to something callable. Nothing else imports llvmlite."""

import ctypes
import ctypes.util
import functools
import threading
from collections.abc import Iterable, Mapping, Sequence

from zeropoint.codegen.dsl import Function
from zeropoint.errors import UnsupportedModel

try:
    from llvmlite import binding
except (ImportError, OSError) as error:
    raise UnsupportedModel(
        f"the native back end needs llvmlite, which cannot be imported: {error}",
        hint='install it, or use backend="reference"',
    ) from error

VERSION = ".".join(map(str, binding.llvm_version_info))

LOCK = threading.RLock()


@functools.cache
def host_features() -> frozenset[str]:
    try:
        return frozenset(name for name, present in binding.get_host_cpu_features().items() if present)
    except RuntimeError:  # LLVM cannot ask every CPU. The generic target needs no answer.
        return frozenset()


def host_triple() -> str:
    return binding.get_process_triple()


@functools.cache
def _llvm_target(triple: str) -> "binding.Target":
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(triple)


def _machine(triple: str, features: Sequence[str] = ()) -> "binding.TargetMachine":
    flags = ",".join(f"+{feature}" for feature in features)
    return _llvm_target(triple).create_target_machine(features=flags, opt=2, reloc="pic", codemodel="small")


def module_text(definitions: Iterable[str], declarations: Iterable[str], tune: str = "generic") -> str:
    attributes = f'nounwind "tune-cpu"="{tune}" "min-legal-vector-width"="512" "prefer-vector-width"="512"'
    return "\n".join([*definitions, *declarations, f"attributes #0 = {{ {attributes} }}"])


def module_of(functions: Mapping[str, Function], tune: str = "generic") -> str:
    """A module that exports these functions."""
    declarations = {name: text for f in functions.values() for name, text in f.declarations.items()}
    return module_text([f.text(name) for name, f in functions.items()], declarations.values(), tune)


def compile_object(text: str, features: Sequence[str] = (), triple: str | None = None, assembly: bool = False) -> bytes:
    """Position-independent object code, or its listing. The IR is already in the shape we want, so no pass runs."""
    triple = triple or host_triple()
    # A context of its own, since the global one never frees its constants.
    with LOCK, binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple = triple
        module.verify()
        with _machine(triple, features) as machine:
            return machine.emit_assembly(module).encode() if assembly else machine.emit_object(module)


class LoadedObject:
    """Object code in executable memory, for as long as this lives. The bytes must be whole: MCJIT does not check."""

    def __init__(self, code: bytes) -> None:
        with LOCK:
            _open_math_library()
            # One engine for each object, since a shared one never gives memory back.
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(host_triple()))
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        address: int = self._engine.get_function_address(name)
        assert address, f"the object has no function {name}"
        return address


@functools.cache
def _open_math_library() -> None:
    """LLVM calls libm for what a CPU has no instruction for, such as `floorf` before SSE4.1."""
    if not hasattr(ctypes.pythonapi, "floorf") and (name := ctypes.util.find_library("m")):
        binding.load_library_permanently(name)
