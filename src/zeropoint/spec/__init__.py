"""NNAPI test specs: the `.mod.py` language, the cases that it expands to, and the harness that runs them."""
