"""Starts a private Ray cluster on this machine, or joins a running one.

Ray has no options for some of what is turned off here, so its private names are patched. If a release renames one,
the patch raises and Ray does not start.
"""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import ray
from ray._private import node, ray_constants, services, utils
from ray.exceptions import RayError

from caju_dsl.kernels.signature import Device

from ..errors import CajuError, RunError

CONNECT_SECONDS = 5
HTTP2_PREFACE, HTTP2_SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x04"
FIND_HEAD = "give the HOST:PORT that `ray start --head` printed, or use --workers N for a local cluster"


class Share(NamedTuple):
    """How many workers a cluster holds on one kind of device, and the threads that each may use."""

    workers: int
    threads: int


def find(address: str) -> str:
    """The HOST:PORT of a head that answers."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or utils.read_ray_address() or ""
        if not address:
            raise CajuError("--ray auto: no Ray cluster has been started on this machine", FIND_HEAD)
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not (port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536):
        raise CajuError(f"--ray takes HOST:PORT or auto, not {address!r}", FIND_HEAD)
    try:
        with socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS) as head:
            _greet(head)
    except (OSError, UnicodeError) as error:
        raise CajuError(f"no Ray cluster answers at {address}: {error}", FIND_HEAD) from None
    return address


def _greet(head: socket.socket) -> None:
    """Ray takes most of a minute to give up on a port where something else listens, such as its dashboard."""
    if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true"):
        head.sendall(HTTP2_PREFACE)
        if head.recv(4)[3:] != HTTP2_SETTINGS:
            raise ConnectionError("something else listens there")


@contextmanager
def confined() -> Iterator[None]:
    """Inside, Ray binds to loopback and contacts nothing else."""
    with (
        patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}),
        patch.object(
            ray_constants, "ENABLE_RAY_CLUSTER", False
        ),  # else it routes to a public DNS server to find its IP
        # Even with the dashboard and usage reports off, this process would query the clouds' metadata services.
        patch.object(node.Node, "start_api_server"),
        patch.object(node.Node, "start_monitor"),  # the autoscaler
    ):
        yield


@contextmanager
def local(workers: int, gpus: int) -> Iterator[dict[Device, Share]]:
    cores = int(utils.get_num_cpus(override_docker_cpu_warning=True))  # a container's quota counts
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    settings = {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_enable_worker_prestart": "0"}
    # The folder holds Unix sockets, whose paths must be short.
    with (
        TemporaryDirectory(prefix="caju-ray-", dir="/tmp", ignore_cleanup_errors=True) as folder,
        patch.dict(os.environ, settings),
        confined(),
        # Finding a TPU would query a metadata service too.
        _session(
            "local", num_cpus=workers, num_gpus=gpus, resources={"TPU": 0}, include_dashboard=False, _temp_dir=folder
        ),
    ):
        yield {"cpu": Share(workers, max(1, cores // workers)), "cuda": Share(gpus, max(1, cores // max(gpus, 1)))}


@contextmanager
def joined(address: str) -> Iterator[dict[Device, Share]]:
    if not services.find_node_ids():
        fix = f"run on one of the cluster's machines, or join it first: ray start --address {address} --num-cpus 0"
        raise CajuError(f"this machine is not a node of a Ray cluster, so it cannot use {address}", fix)
    with ExitStack() as stack:
        if address.rpartition(":")[0] in ("localhost", "127.0.0.1", "[::1]"):
            stack.enter_context(confined())
        stack.enter_context(patch.object(ray_constants, "NUM_REDIS_GET_RETRIES", 1))  # twenty would take minutes
        stack.enter_context(_session(address))
        nodes = [each["Resources"] for each in ray.nodes() if each["Alive"]]
        cpus, gpus = (sum(int(each.get(kind, 0)) for each in nodes) for kind in ("CPU", "GPU"))
        if not cpus:
            raise CajuError(f"the Ray cluster at {address} offers no CPU", "add a node with `ray start --address`")
        threads = min((int(each.get("CPU", 0) // each["GPU"]) for each in nodes if each.get("GPU")), default=1)
        yield {"cpu": Share(cpus, 1), "cuda": Share(gpus, max(1, threads))}


@contextmanager
def _session(address: str, **options: Any) -> Iterator[None]:
    if ray.is_initialized():
        raise CajuError("this process is connected to Ray already", "call ray.shutdown() first")
    # Forget the token of an earlier cluster.
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()  # type: ignore[attr-defined]
    try:
        try:
            ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, **options)
        except (OSError, RuntimeError, ValueError, RayError) as error:
            what = "start a local Ray cluster" if address == "local" else f"join a Ray cluster at {address}"
            raise RunError(f"cannot {what}: {error}", "nothing is lost: put that right, and run again") from None
        yield
    finally:
        ray.shutdown()
