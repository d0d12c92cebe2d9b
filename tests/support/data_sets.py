"""Folders of inputs for `zeropoint batch`, and reading its results back."""

import csv
import json
from pathlib import Path

import numpy as np
from PIL import Image


def write_photos(folder, count, seed=0):
    """Photos of noise for the digits model, in a folder for each class. Returns their names, in order."""
    rng = np.random.default_rng(seed)
    names = [f"{number % 10}/{number:06}.png" for number in range(count)]
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (6, 6), np.uint8)).save(Path(folder, name))
    return sorted(names)


def read_rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file) if Path(path).suffix == ".csv" else map(json.loads, file))
