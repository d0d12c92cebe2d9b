"""`trace`, `diff` and `explain`: finding out why a device disagrees."""
