"""Learned ways to blend a reprojected depth (R7) with a rendered one (F7): a table of weights, and small networks."""

from .fuse import apply, fit_fuse, training
from .tables import fit_table, lookup, table
from .weights import load_fuse, load_fuse_ready

__all__ = ["apply", "fit_fuse", "fit_table", "load_fuse", "load_fuse_ready", "lookup", "table", "training"]
