"""Syntax tree to plan: a typed graph, its cohorts and its stages."""
