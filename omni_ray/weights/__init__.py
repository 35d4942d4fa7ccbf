"""Strict loading of weights: a missing, misshapen or unexpected tensor is a config error."""
