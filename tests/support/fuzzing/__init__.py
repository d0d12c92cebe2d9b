"""Mutated models and dumps, and worker processes that try them. benchmarks/fuzz.py runs a whole campaign."""
