"""Front ends: each parses one format, checks it, and translates it to the IR."""
