"""Runs studies on a real Ray cluster of two nodes, bound to loopback. The second node declares a GPU that it lacks."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from studies import BODY, HEAD, command, events, rows, write_study

import caju_dsl
from caju_dsl.interpreter import api, hashing
from caju_dsl.interpreter.errors import CajuError
from caju_dsl.interpreter.plan.graph import Graph, Type
from caju_dsl.interpreter.run import cluster as product
from caju_dsl.interpreter.run import parcel
from caju_dsl.interpreter.run.arguments import OutsideFile
from caju_dsl.interpreter.run.compute import Job
from caju_dsl.interpreter.run.table import single
from caju_dsl.kernels.sources.synthetic import write_rooms

pytest.importorskip("ray", reason="needs the `ray` extra")

PATIENCE = 120  # seconds; only a failing test waits that long
PARTS = {name: Path(import_module(f"caju_dsl.{name}").__path__[0]) for name in ("grammar", "interpreter", "kernels")}

NODES = """
import os, sys
from pathlib import Path
from ray.cluster_utils import Cluster
from caju_dsl.interpreter.run.connection import confined

with confined():
    cluster = Cluster(enable_token_auth=True)
    options = dict(num_cpus=1, resources={"TPU": 0}, include_dashboard=False, include_log_monitor=False)
    cluster.add_node(**options)
    os.environ["PYTHONPATH"] = sys.argv[1]
    cluster.add_node(num_gpus=1, **options)
    print(cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()
"""

# Each call leaves a line in calls.jsonl. `hook` is what a test wants to happen inside the kernel.
MODEL = """
import json, os, sys, time
from pathlib import Path
from caju_dsl.kernels.signature import kernel

HERE = Path(__file__).parent

def note(kind, **facts):
    with (HERE / "calls.jsonl").open("a") as file:
        file.write(json.dumps(dict(facts, kind=kind, pid=os.getpid())) + "\\n")

note("import")

def guess(x, item, slope):
    note("guess", items=sorted(set(item)), slope=slope, threads=os.environ.get("NUMBA_NUM_THREADS"))
    hook(item)
    return x * slope

def hook(item):
    pass
"""
STUDY = HEAD.replace("caju 1\n", 'caju 1\nuse "model.py" as m\n').replace("input item.group", "input item.name") + (
    BODY.replace("model.slope * trial.x", "m.guess(trial.x, item.name, slope = model.slope)")
)
TABLE = [row | {"name": row["item"]} for row in rows()]

ROOMS = """\
caju 1
data rgbd.episodes("../rooms/manifest.json", contexts = ["context_a"], stream = 1, queries = "primary_query")
cohort EVAL for evaluation = place where place.split == "TRAIN"
actions action { OFF(cost = 0) SHORT(cost = 3) }
inference bootstrap(draws = 100, seed = 1, level = 0.95)
let cache = splat.encode(episode.arrived, encoder = "lift", size = [32, 40], scale_max = 0.1)
predict view = splat.render(splat.ttt(cache, episode.arrived, steps = action.cost), query.camera)
let loss = mean(abs(view.depth - query.depth) where query.depth > 0 per query)
contrast gain = loss[OFF] - loss[SHORT] on EVAL
stage all { seal view on EVAL  open EVAL }
"""


@pytest.fixture(scope="module")
def nodes():
    """The second node imports caju-dsl through links, so that a test can give it other code."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, pytest.MonkeyPatch.context() as patch:
        installed = Path(folder) / "site" / "caju_dsl"
        installed.mkdir(parents=True)
        shutil.copy(caju_dsl.__file__, installed)
        for name, path in PARTS.items():
            (installed / name).symlink_to(path)
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        patch.setenv("RAY_enable_worker_prestart", "0")
        arguments = [sys.executable, "-c", NODES, installed.parent]
        with process(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder) as owner:
            address = owner.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield SimpleNamespace(address=address, installed=installed)
            owner.communicate(timeout=PATIENCE)


@contextmanager
def process(arguments, **options):
    with subprocess.Popen(arguments, text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def driver(protocol, *words):
    return process([Path(sys.executable).with_name("caju-dsl"), "run", protocol, *words])


def study(folder, text=STUDY, more=""):
    return write_study(folder, text, TABLE, model=MODEL + more)


def calls(protocol, kind):
    path = protocol.with_name("calls.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [call for call in map(json.loads, lines) if call["kind"] == kind]


def until(found):
    deadline = time.monotonic() + PATIENCE
    while not (value := found()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def results(protocol):
    return (protocol.with_suffix(".run") / "results.json").read_bytes()


def seals(protocol):
    return [
        (event["units"], [each["file"] for each in event["predictions"].values()]) for event in events(protocol, "seal")
    ]


def sealed_units(protocol):
    return [unit for units, _ in seals(protocol) for unit in units]


def family(pid):
    import psutil  # Ray's own copy, which importing ray puts on the path

    return psutil.Process(pid).children(recursive=True)


def listening(processes):
    found = (each for one in processes for each in one.net_connections() if each.status == "LISTEN")
    return {each.laddr.ip.removeprefix("::ffff:") for each in found}


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        api.run(protocol := study(tmp_path_factory.mktemp("serial")))
    return protocol


# Holds the first block back until a second worker has one too.
MEET = """
def hook(item):
    note("node", id=sys.modules["ray"].get_runtime_context().get_node_id())
    (HERE / f"{os.getpid()}.here").touch()
    while len(list(HERE.glob("*.here"))) < 2 or (HERE / "hold").exists():
        time.sleep(0.01)
"""


def test_both_nodes_give_the_serial_bytes_and_import_the_users_code_once(nodes, serial, tmp_path):
    protocol = study(tmp_path, more=MEET)
    api.run(protocol, ray=nodes.address)
    assert results(protocol) == results(serial)
    assert seals(protocol) == seals(serial)
    assert len({call["id"] for call in calls(protocol, "node")}) == 2
    workers = {call["pid"] for call in calls(protocol, "guess")}
    assert sorted(call["pid"] for call in calls(protocol, "import")) == sorted(workers - {os.getpid()})
    assert {call["threads"] for call in calls(protocol, "guess")} == {"1"}
    assert command("verify", protocol).exit_code == 0


def test_rooms_give_the_serial_bytes(nodes, tmp_path):
    write_rooms(tmp_path / "rooms" / "manifest.json", places={"TRAIN": 3}, size=(32, 40))
    alone, shared = (write_study(tmp_path / name, ROOMS) for name in ("alone", "shared"))
    api.run(alone, device="cpu")
    api.run(shared, device="cpu", ray=nodes.address)
    assert json.loads(results(alone))["contrasts"]["gain"]["mean"] != 0
    assert results(shared) == results(alone)
    assert seals(shared) == seals(alone)


def test_killing_a_worker_and_then_the_driver_loses_nothing(nodes, serial, tmp_path):
    order = sealed_units(serial)
    stall = f"""
def hook(item):
    for unit in {{{order[3]!r}, {order[12]!r}}} & set(item):
        if not (HERE / unit).exists():
            (HERE / unit).touch()
            note("stall")
            time.sleep({PATIENCE})
"""
    protocol = study(tmp_path, more=stall)
    with driver(protocol, "--ray", nodes.address) as first:
        os.kill(until(lambda: calls(protocol, "stall"))[0]["pid"], signal.SIGKILL)
        until(lambda: len(calls(protocol, "stall")) == 2)
        ledger = protocol.with_suffix(".run") / "ledger.jsonl"
        until(lambda: f'"{order[11]}"' in ledger.read_text().rpartition("\n")[0].rpartition("\n")[2])
        first.kill()
    committed, before = sealed_units(protocol), len(calls(protocol, "guess"))
    assert committed == order[:12]

    api.run(protocol, ray=nodes.address)
    assert not {item for call in calls(protocol, "guess")[before:] for item in call["items"]} & set(committed)
    assert seals(protocol) == seals(serial)
    assert results(protocol) == results(serial)
    assert json.loads((protocol.with_suffix(".run") / "integrity.json").read_text())["status"] == "PASS"


def test_a_block_that_kills_every_worker_stops_the_run_and_is_no_failed_check(nodes, serial, tmp_path, monkeypatch):
    monkeypatch.setattr("caju_dsl.interpreter.run.pool.ATTEMPTS", 2)
    order = sealed_units(serial)
    protocol = study(
        tmp_path, more=f"def hook(item):\n    if {order[2]!r} in item and 'RAY_JOB_ID' in os.environ: os._exit(1)"
    )
    with pytest.raises(CajuError, match=f"(?s)a worker died 2 times on item '{order[2]}'.*nothing is lost"):
        api.run(protocol, ray=nodes.address)
    assert sealed_units(protocol) == order[:2]
    assert json.loads((protocol.with_suffix(".run") / "integrity.json").read_text())["status"] == "INCOMPLETE"
    api.run(protocol)
    assert results(protocol) == results(serial)


def test_a_kernels_exception_reads_as_in_a_serial_run(nodes, serial, tmp_path):
    unit = sealed_units(serial)[9]
    protocol = study(tmp_path, more=f"def hook(item):\n    assert {unit!r} not in item, 'too hard'")
    shared, alone = command("run", protocol, "--ray", nodes.address), command("run", protocol)
    assert shared.exit_code == alone.exit_code == 1
    message = shared.stderr[shared.stderr.index("`m.guess` failed") :]
    assert message in alone.stderr
    assert f"item '{unit}'" in message
    assert "model.py, line" in message
    assert "AssertionError: too hard" in message


def test_truth_reaches_a_worker_only_after_its_open_and_only_for_a_slow_metric(nodes, tmp_path, monkeypatch):
    metrics = """
@kernel(metric=True)
def slow(guess, y):
    time.sleep(0.04)
    return -abs(guess - y)
"""
    text = STUDY.replace("-abs(guess - trial.y)", "m.slow(guess, trial.y)")
    monkeypatch.setattr("caju_dsl.interpreter.run.block.BLOCK_ROWS", 4)
    protocol, sent, pack = study(tmp_path, text, metrics), [], parcel.Packer.pack

    def spy(packer, job):
        packed = pack(packer, job)
        inside = {row["item"] for row in TABLE if np.float64(row["y"]).tobytes() in b"".join(packed)}
        sent.append((inside, [name for event in events(protocol, "open") for name in event["cohort"]]))
        return packed

    monkeypatch.setattr(parcel.Packer, "pack", spy)
    api.run(protocol, ray=nodes.address)
    cohorts = json.loads((protocol.with_suffix(".run") / "lock.json").read_text())["cohorts"]
    assert {tuple(opened) for inside, opened in sent if inside} == {("DEV",), ("DEV", "TEST")}
    assert any(not opened for _, opened in sent)
    for inside, opened in sent:
        assert inside <= {unit for name in opened for unit in cohorts[name]["members"]}


def test_a_quick_metric_stays_on_the_driver(nodes, tmp_path, monkeypatch):
    metrics = "@kernel(metric=True)\ndef quick(guess, y):\n    note('quick')\n    return -abs(guess - y)"
    text = HEAD.replace("caju 1\n", 'caju 1\nuse "model.py" as m\n').replace("item.group", "item.name")
    monkeypatch.setattr("caju_dsl.interpreter.run.block.BLOCK_ROWS", 4)
    monkeypatch.setattr(product, "CHEAP_SECONDS", PATIENCE)
    protocol = study(tmp_path, text + BODY.replace("-abs(guess - trial.y)", "m.quick(guess, trial.y)"), metrics)
    api.run(protocol, ray=nodes.address)
    assert {call["pid"] for call in calls(protocol, "quick")} == {os.getpid()}


ON_GPU = """
@kernel(gpu=True)
def guess_on_gpu(x, item, slope, device):
    held = sys.modules["ray"].get_runtime_context().get_assigned_resources().get("GPU", 0)
    note("gpu", device=device, held=held, visible=os.environ.get("CUDA_VISIBLE_DEVICES"))
    return x * slope

def plain(x):
    note("plain", held=sys.modules["ray"].get_runtime_context().get_assigned_resources().get("GPU", 0))
    return x
"""
GPU_STUDY = STUDY.replace("m.guess(", "m.guess_on_gpu(")


def test_only_gpu_kernels_hold_a_gpu(nodes, tmp_path):
    text = GPU_STUDY.replace("TEST }", "TEST  seal other on DEV }", 1) + "predict other = m.plain(trial.x)\n"
    protocol = study(tmp_path, text, ON_GPU)
    api.run(protocol, ray=nodes.address)
    assert {(call["device"], call["held"], call["visible"]) for call in calls(protocol, "gpu")} == {("cuda", 1, "0")}
    assert {call["held"] for call in calls(protocol, "plain")} == {0}
    devices = {(*event["predictions"], event["device"]) for event in events(protocol, "seal")}
    assert devices == {("guess", "cuda"), ("other", "cpu")}


def test_a_worker_with_other_code_refuses(nodes, tmp_path):
    """Only the second node has a GPU, so the work must go there."""
    link, other = nodes.installed / "kernels", tmp_path / "kernels"
    shutil.copytree(PARTS["kernels"], other)
    with (other / "bootstrap.py").open("a") as file:
        file.write("EDITED = True\n")
    protocol = study(tmp_path / "study", GPU_STUDY, ON_GPU)
    try:
        link.unlink()
        link.symlink_to(other)
        with pytest.raises(CajuError, match=r"refuses to work, as it has other code: caju_dsl\.kernels is"):
            api.run(protocol, ray=nodes.address)
    finally:
        link.unlink()
        link.symlink_to(PARTS["kernels"])
    assert not calls(protocol, "import")
    assert not seals(protocol)


def test_a_local_cluster_listens_on_loopback_only_and_ends_with_the_run(serial, tmp_path):
    protocol = study(tmp_path, more=MEET)
    (tmp_path / "hold").touch()
    with driver(protocol, "--workers", "2") as run:
        until(lambda: len(list(tmp_path.glob("*.here"))) == 2)
        started = family(run.pid)
        assert listening(started) == {"127.0.0.1"}
        # That process would query the clouds' metadata services.
        assert not [each for each in started if any(word.endswith("dashboard.py") for word in each.cmdline())]
        (tmp_path / "hold").unlink()
        assert run.wait(PATIENCE) == 0
    until(lambda: not any(map(is_alive, started)))
    assert results(protocol) == results(serial)
    assert seals(protocol) == seals(serial)


def is_alive(process):
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--ray", "{closed}", "--workers", "2"], "give only one of them"),
        (["--workers", "1000"], "from 1 to 256"),
        (["--ray", "nowhere"], "takes HOST:PORT"),
        (["--ray", "ray://{closed}"], "takes HOST:PORT"),
        (["--ray", "{closed}"], "no Ray cluster answers at 127.0.0.1:"),
    ],
)
def test_bad_options_are_refused_before_the_lock(tmp_path, words, cause):
    protocol = study(tmp_path)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = command(
            "run", protocol, *(word.format(closed=f"127.0.0.1:{closed.getsockname()[1]}") for word in words)
        )
    assert result.exit_code == 1
    assert cause in result.stderr
    assert not protocol.with_suffix(".run").exists()


def test_a_port_where_something_else_listens_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("caju_dsl.interpreter.run.connection.CONNECT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(CajuError, match="no Ray cluster answers"):
        api.run(study(tmp_path), ray=f"127.0.0.1:{silent.getsockname()[1]}")


def test_without_ray_the_fix_installs_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(CajuError, match="pip install 'ray"):
        api.run(study(tmp_path), workers=2)


def test_a_serial_run_does_not_import_ray(tmp_path):
    script = "import sys; from caju_dsl.interpreter import api; api.run(sys.argv[1]); assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, study(tmp_path)], check=True)


def test_blocks_stay_small_while_many_lanes_draw_them_untimed(tmp_path, monkeypatch):
    monkeypatch.setattr("caju_dsl.interpreter.run.workers.Workers.lanes", lambda *_: 100)
    text = STUDY.replace("evaluation = 16", "evaluation = 80")
    api.run(protocol := write_study(tmp_path, text, [row | {"name": "-"} for row in rows(120)], model=MODEL))
    assert max(len(units) for units, _ in seals(protocol)) == 8


def test_a_deep_graph_is_packed_once_for_all_blocks():
    graph, steps = Graph(), []
    leaf = node = graph.node("const", [], Type(), value=1)
    for _ in range(5000):
        steps.append(node := graph.node("map", [node], Type(), name="abs"))
    packer, leaves = parcel.Packer(), {leaf: single(1)}
    (program, block), (again, _) = (packer.pack(Job(steps, leaves, [node], None, "cpu")) for _ in range(2))
    assert again is program
    assert len(block) < 100
    job = parcel.Unpacker(None).unpack(program, block)
    assert job.targets[0] is job.steps[-1]
    assert job.leaves[job.steps[0].args[0]].item() == 1


@pytest.fixture
def weights(tmp_path):
    """A locked folder, and a function that sends it to a worker where `meanwhile` has happened to it."""
    (folder := tmp_path / "weights" / "layers").mkdir(parents=True)
    (folder / "one").write_text("1 2 3")
    node, file = Graph().node("file", [], Type()), OutsideFile(folder.parent, hashing.of_path(folder.parent))

    def send(meanwhile):
        packed = parcel.Packer().pack(Job([], {node: single(file)}, [node], None, "cpu"))
        meanwhile(file.path)
        return next(iter(parcel.Unpacker(lambda: tmp_path / "worker").unpack(*packed).leaves.values())).item().path

    return SimpleNamespace(path=file.path, send=send)


def spoil(path):
    (path / "layers" / "one").write_text("other")


@pytest.mark.parametrize("meanwhile", [shutil.rmtree, spoil])
def test_a_small_file_travels_to_a_worker_that_lacks_it(weights, meanwhile):
    assert (weights.send(meanwhile) / "layers" / "one").read_text() == "1 2 3"


def test_a_file_that_changed_on_the_driver_is_refused(weights):
    spoil(weights.path)
    with pytest.raises(CajuError, match="has changed since it was locked"):
        weights.send(shutil.rmtree)


def test_a_large_file_must_be_on_the_worker(weights, monkeypatch):
    monkeypatch.setattr(parcel, "MAX_SENT_FILE_BYTES", 2)
    assert weights.send(lambda path: None) == weights.path
    with pytest.raises(CajuError, match=r"(?s)does not have the locked .*weights.*on every node"):
        weights.send(spoil)
