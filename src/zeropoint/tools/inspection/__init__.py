"""`inspect`: what is in a model, and what zeropoint can do with it."""
