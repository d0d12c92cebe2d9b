"""Cheap float forms of exact integer rules, each proved equal to its rule at compile time."""
