"""Every way to run a model, as options for `load` and `compile`.

Set ZEROPOINT_TEST_TARGETS to a list of targets, such as "aarch64-neon-emulated,cortex-m4-emulated", to run the tests on
those instead.
"""

import os

from zeropoint.codegen import targets


def runnable(name):
    """A target that this CPU lacks is emulated, which tests everything but its intrinsics."""
    return f"{name}-emulated" if targets.missing_features(targets.TARGETS[name]) else name


# These three span the vector widths. Each further one would add a third to the time of the tests, so the others get
# their own, in tests/export/, unless this is the CPU that they are for.
_EVERYWHERE = ["x86-64-avx512vnni", "x86-64-avx2", "generic"]
_DEFAULT = dict.fromkeys([*map(runnable, _EVERYWHERE), targets.find_target("host").name])

TARGETS = os.environ.get("ZEROPOINT_TEST_TARGETS", ",".join(_DEFAULT)).split(",")
BACKENDS = {"reference": {"backend": "reference"}} | {name: {"target": name, "strict": True} for name in TARGETS}
