"""Every way to run a model, as options for `load` and `compile`."""

from zeropoint.codegen import targets

# A target that this CPU lacks is emulated, which tests everything but its intrinsics.
TARGETS = [f"{name}-emulated" if targets.missing_features(t) else name for name, t in targets.TARGETS.items()]
BACKENDS = {"reference": {"backend": "reference"}} | {name: {"target": name, "strict": True} for name in TARGETS}
