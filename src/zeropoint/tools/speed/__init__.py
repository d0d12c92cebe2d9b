"""`bench` and `profile`: how long a model takes, beside other runtimes and step by step."""
