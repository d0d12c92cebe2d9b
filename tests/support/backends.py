"""Every way to run a model, as options for `load` and `compile`."""

TARGETS = []
BACKENDS = {"reference": {"backend": "reference"}} | {name: {"target": name, "strict": True} for name in TARGETS}
