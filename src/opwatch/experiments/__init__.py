"""Experiments: sides measured in turns on one device. docs/experiments.md describes them."""
