"""`extract`: parts of a model, and cases of a spec, as small tests."""
