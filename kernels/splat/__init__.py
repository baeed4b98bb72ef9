"""3D Gaussian splats: encode frames, fit the Gaussians at test time, render them, and measure the result."""

from .encode import encode, encode_ready
from .measures import damage, features, fingerprint, loss, reverted
from .ttt import render, ttt, ttt_ready

__all__ = [
    "damage",
    "encode",
    "encode_ready",
    "features",
    "fingerprint",
    "loss",
    "render",
    "reverted",
    "ttt",
    "ttt_ready",
]
