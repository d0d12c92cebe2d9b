"""The instruction sets that code is generated for, and which of them this CPU runs."""

from zeropoint.codegen.llvm import host_features
from zeropoint.codegen.targets.portable import GENERIC, Dot, Target
from zeropoint.codegen.targets.x86 import AVX2, AVX512_VNNI
from zeropoint.errors import InvalidInput, UnsupportedModel

__all__ = ["TARGETS", "Dot", "Target", "find_target", "missing_features"]

TARGETS = {target.name: target for target in (AVX512_VNNI, AVX2, GENERIC)}
"""The fastest first."""

_EMULATED = "-emulated"


def missing_features(target: Target) -> list[str]:
    return [feature for feature in target.features if feature not in host_features()]


def find_target(name: str) -> Target:
    """A target that this CPU can run: "host" for the fastest, a target's name, or that name plus "-emulated"."""
    runnable = [target for target in TARGETS.values() if not missing_features(target)]
    if name == "host":
        return runnable[0]
    target = TARGETS.get(name.removesuffix(_EMULATED)) if isinstance(name, str) else None
    if target is None:
        raise InvalidInput(f"there is no target named {name!r}", f"choose from: host, {', '.join(TARGETS)}")
    if name.endswith(_EMULATED):
        return target.emulated(runnable[0].features)
    if missing := missing_features(target):
        raise UnsupportedModel(
            f"this CPU cannot run the target {name}: it lacks {', '.join(missing)}",
            hint=f"use 'host' (here {runnable[0].name}), or '{name}{_EMULATED}' to run the same kernels slowly",
        )
    return target
