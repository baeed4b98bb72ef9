"""3D Gaussian splats: encode or load Gaussians, fit them at test time, render them, and measure the result."""

from .encode import encode, encode_ready
from .measures import damage, features, fingerprint, loss, reverted
from .ply import load, load_ready
from .ttt import render, ttt, ttt_ready

__all__ = [
    "damage",
    "encode",
    "encode_ready",
    "features",
    "fingerprint",
    "load",
    "load_ready",
    "loss",
    "render",
    "reverted",
    "ttt",
    "ttt_ready",
]
