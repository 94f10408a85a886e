"""What release 1.0.0 wrote."""

import json

from .toolbox import PROJECT


def released(name):
    return json.loads((PROJECT / f"tests/released/{name}.json").read_text())


def shape(value, path=""):
    """Every key of a JSON value, with the type of what it holds."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in shape(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {f"{path}[]", *(found for item in value for found in shape(item, f"{path}[]"))}
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}
