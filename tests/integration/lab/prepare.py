"""Fetch and build what the lab needs, or say what this machine lacks."""

from . import toolbox


def main():
    toolbox.prepare(managers=True)
