"""The native back end: from a graph to object code, constants and a memory plan."""
