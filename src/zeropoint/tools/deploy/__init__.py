"""`export`: a model as an object file and a C header."""
