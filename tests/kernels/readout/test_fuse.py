import hashlib
import os
import pickle
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.torch
import torch
from fuse_peer import generated, plain_network, plain_training

from caju_dsl.kernels import readout
from caju_dsl.kernels.errors import InputError
from caju_dsl.kernels.signature import Cells

DESIGN = {"dilations": [1, 4], "max_correction": 0.7}
RECIPE = DESIGN | {"epochs": 3, "batch": 4, "lr": 3e-3, "weight_decay": 1e-2}
IMAGE = generated(1, 9, 13, seed=9)[0]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def data(fixed=True):
    return generated(10, 9, 13, seed=1, fixed=fixed), generated(5, 9, 13, seed=2, fixed=fixed)


def as_cells(part):
    image, truth, fixed, weights = (None if each is None else each.numpy() for each in part)
    cells = [[list(image[i]), truth[i], *([] if fixed is None else [fixed[i]])] for i in range(len(image))]
    return Cells([f"u{i}" for i in range(len(cells))], weights, cells.__getitem__)


def fit(parts, seed=(1,), **changes):
    return readout.fit_fuse(*map(as_cells, parts), seed=list(seed), **RECIPE | changes)


def bits(model):
    return [model["validation"], *(array.tobytes() for array in model["parameters"].values())]


def assert_same_heads(model, network, tolerance):
    heads, expected = readout.apply(model, list(IMAGE[0].numpy())), network(IMAGE)[0].detach()
    assert heads.weight.dtype == heads.correction.dtype == np.float32
    np.testing.assert_allclose(heads.correction, 0.7 * expected[-1].tanh(), atol=tolerance)
    np.testing.assert_allclose(heads.weight, expected[0].sigmoid() if len(expected) == 2 else 0.5, atol=tolerance)


@pytest.mark.parametrize("fixed", [False, True], ids=["two heads", "fixed weight"])
@pytest.mark.parametrize(("device", "tolerance"), [("cpu", 1e-4), pytest.param("cuda", 1e-2, marks=needs_gpu)])
def test_training_equals_a_plain_loop(fixed, device, tolerance):
    (model,) = fit(data(fixed), device=device)
    network, history = plain_training(*data(fixed), seed=1, **RECIPE)
    assert history[-1] < 0.8 * history[0]
    assert model["validation"] == pytest.approx(history, rel=tolerance)
    assert readout.training(model) == pytest.approx((np.argmin(history), history[0], min(history)), rel=tolerance)
    assert_same_heads(model, network, tolerance)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_seed_gives_the_same_bits_alone_or_among_others(device):
    first, second, third = fit(data(), seed=[1, 2, 3], device=device)
    torch.manual_seed(99)
    with torch.no_grad():
        assert bits(fit(data(), seed=[2], device=device)[0]) == bits(second)
    assert bits(first) != bits(second) != bits(third)


def test_the_thread_count_changes_no_bit():
    parts, before, models = [generated(8, 32, 40, seed) for seed in (1, 2)], torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        models += fit(parts, epochs=1)
    torch.set_num_threads(before)
    assert bits(models[0]) == bits(models[1])


def test_global_state_is_left_as_found():
    def state():
        cudnn = torch.backends.cudnn
        flags = cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32, torch.are_deterministic_algorithms_enabled()
        return torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled(), flags

    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        before = state()
        fit(data(), epochs=1)
        assert state() == before


@pytest.mark.parametrize("lr", [0, 100, 1e30])
def test_epoch_zero_is_kept_unless_a_later_one_is_strictly_better(lr):
    train, val = data()
    val[1][:] = torch.where(val[0][:, 6] > 0, val[1], val[0][:, 0].exp())
    (model,) = fit((train, val), lr=lr)
    epoch, before, best = readout.training(model)
    assert (epoch, best) == (0, before)
    assert not readout.apply(model, list(IMAGE[0].numpy())).correction.any()


@pytest.mark.parametrize(
    ("dilations", "fixed", "size"), [([1, 2, 4, 8, 1], False, 39_714), ([1, 2, 4, 8, 16, 1], True, 48_993)]
)
def test_the_published_networks_are_plain_data_of_the_published_size(dilations, fixed, size):
    (model,) = fit(data(fixed), dilations=dilations, epochs=0)
    assert sum(array.size for array in model["parameters"].values()) == size
    assert b"torch" not in pickle.dumps(model)
    assert b"caju" not in pickle.dumps(model)


def test_a_cell_without_valid_truth_is_dropped():
    parts = data()
    shorter = [[each[:-1] for each in part] for part in parts]
    parts[0][1][-1], parts[1][1][-1] = np.nan, -1
    assert fit(parts)[0]["validation"] == pytest.approx(fit(shorter)[0]["validation"], rel=1e-5)


def test_bad_cells_and_options_are_named():
    with pytest.raises(InputError, match="either both fit and val have a fixed weight, or neither"):
        fit([data(True)[0], data(False)[1]])
    with pytest.raises(InputError, match="batch must be a whole number of at least 1, not 0"):
        fit(data(), batch=0)
    for channel, value, message in [(2, np.inf, "u3: channel 3 of 8 holds a missing"), (6, 0.3, "u3: channel 7 says")]:
        parts = data()
        parts[1][0][3, channel, 0, 0] = value
        with pytest.raises(InputError, match=f"val, unit {message}"):
            fit(parts)
    with pytest.raises(InputError, match="a list of 8 channels, not 7"):
        readout.apply(fit(data(), epochs=0)[0], list(IMAGE[0, :7].numpy()))


def saved(state, path):
    (safetensors.torch.save_file if path.suffix == ".safetensors" else torch.save)(state, path)
    return {"weights": path, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}


@pytest.mark.parametrize(("name", "heads"), [("v1.safetensors", 2), ("v2.pt", 1)])
def test_a_loaded_network_equals_the_saved_one(tmp_path, name, heads):
    dilations = [1, 2, 4, 8, 1]  # layer 12 sorts before layer 3 as text
    network = plain_network(dilations, heads, seed=0)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model = readout.load_fuse(**saved(network.state_dict(), tmp_path / name), dilations=dilations, max_correction=0.7)
    assert_same_heads(model, network, 1e-5)
    with pytest.raises(InputError, match="loaded from a file"):
        readout.training(model)


def test_wrong_weight_files_are_refused(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    state, path = plain_network([1, 4], 2, seed=0).state_dict(), tmp_path / "net.pt"
    with pytest.raises(InputError, match=r"net\.pt: its SHA-256 is \w{64}, but the protocol expects abc"):
        readout.load_fuse(**saved(state, path) | {"sha256": "abc"}, **DESIGN)
    for content, message in [
        ({"code": MakesFolder()}, "cannot be read as a torch file of tensors only"),
        ({"state": state}, "one network's state dict and nothing else"),
        (plain_network([1], 2, seed=0).state_dict(), "it holds 1, 1 and 1"),
        (state | {"skip": torch.ones(1)}, "skip is not expected"),
        (state | {"3.bias": torch.ones(3)}, r"3.bias has shape \(3,\), not \(32,\)"),
        (state | {"3.bias": torch.ones(32) * np.nan}, "not finite"),
        (OrderedDict((key.replace("3.", "late."), value) for key, value in state.items()), "cannot tell the order"),
    ]:
        with pytest.raises(InputError, match=message):
            readout.load_fuse(**saved(content, path), **DESIGN)
    assert not (tmp_path / "ran").exists()


FUSED_NORM_CHECK = """
import torch
from torch.nn.functional import gelu, group_norm
from caju_dsl.kernels.readout.fused_norm import bias_norm_gelu

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
shapes = [(3, 32, 11, 15), 32, 32, 32]
inputs = x, bias, gain, shift = [(2 * torch.randn(shape, device=device) + 1).requires_grad_() for shape in shapes]
outer = torch.randn_like(x)
ours, expected = bias_norm_gelu(*inputs), gelu(group_norm(x + bias[:, None, None], 8, gain, shift))
torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-5)
torch.testing.assert_close(*(torch.autograd.grad(y, inputs, outer) for y in (ours, expected)), rtol=1e-4, atol=1e-4)
"""


def test_the_fused_norm_equals_torch_with_its_gradients():
    pytest.importorskip("triton")
    interpret = {"TRITON_INTERPRET": str(int(not torch.cuda.is_available()))}  # read once, when Triton is imported
    subprocess.run([sys.executable, "-c", FUSED_NORM_CHECK], env=os.environ | interpret, check=True)
