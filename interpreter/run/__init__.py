"""Evaluates a plan on data."""
