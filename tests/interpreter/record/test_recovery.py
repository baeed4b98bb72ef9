"""Crashes, full disks and rivals. CAJU_THOROUGH=1 runs all 200 kills, every write and every cut."""

import errno
import io
import json
import multiprocessing
import os
import random
import resource
import signal
import sys
import threading
from contextlib import contextmanager
from itertools import count

import pytest
from records import (
    AMENDMENT,
    MODEL,
    STUDY,
    THOROUGH,
    block,
    computed_units,
    copy_of,
    edit,
    gappy_rows,
    in_record,
    members,
    read,
    sealed_units,
)
from studies import BODY, HEAD, append, command, events, write_study

from caju_dsl.interpreter import api
from caju_dsl.interpreter.errors import CajuError, CheckFailedError

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
FORK = multiprocessing.get_context("fork")
NEED_SPACE = {"write", "flush", "truncate", "fsync", "replace", "mkdir"}
EFFECTS = NEED_SPACE | {"open", "unlink", "close", "writelines"}


def pilot(protocol):
    try:
        api.run(protocol)
    except CheckFailedError:
        return
    raise AssertionError("the pilot check should fail")


STEPS = [api.lock, pilot, api.amend, api.run]


def take(step, protocol):
    """The step, then the researcher's edits before the next one."""
    step(protocol)
    if step is pilot:
        append(protocol, AMENDMENT)
        edit(protocol.with_name("model.py"), "slope * x", "x * slope")


@contextmanager
def at_each(names, act):
    """Calls `act` before each call to the file system that has one of these names."""

    def watch(frame, event, function):
        owner = function.__self__ if event == "c_call" and function.__name__ in names else None
        if owner is os.stat.__self__ or owner is io.open.__self__ or isinstance(owner, io.IOBase):
            act()

    threading.setprofile(watch)
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)
        threading.setprofile(None)


def at_call(number, names, act):
    calls = count()
    return at_each(names, lambda: next(calls) == number and act())


def in_child(work):
    child = FORK.Process(target=work)
    child.start()
    child.join(60)
    return child.exitcode


class Life:
    """One undisturbed study, with a copy from before each step."""

    def __init__(self, folder):
        self.before = {}
        protocol = write_study(folder / "whole", STUDY, gappy_rows(), model=MODEL)
        for step in STEPS:
            self.before[step] = copy_of(protocol, folder / step.__name__)
            take(step, protocol)
        self.results = in_record(protocol, "results.json").read_bytes()

    def resume(self, step, protocol):
        """Take the step again, and the rest: nothing committed is lost or redone, and the results are the same."""
        path = in_record(protocol, "ledger.jsonl")
        committed = path.read_bytes().rpartition(b"\n")[0] if path.exists() else b""
        log = [json.loads(line) for line in committed.splitlines()]
        since = max((event["seq"] for event in log if event["event"] == "amend"), default=0)
        computed_units(protocol)
        take(step, protocol)
        assert computed_units(protocol).isdisjoint(sealed_units(log[since:]))
        for later in STEPS[STEPS.index(step) + 1 :]:
            take(later, protocol)
        assert path.read_bytes().startswith(committed)
        assert in_record(protocol, "results.json").read_bytes() == self.results
        found = api.verify(protocol)
        assert (found.faults, found.omitted, found.status) == ([], [], "PASS_WITH_AMENDMENT_1")


@pytest.fixture(scope="module")
def life(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        return Life(tmp_path_factory.mktemp("life"))


@pytest.fixture
def fresh(life, tmp_path, monkeypatch):
    """A copy of the study from before a step, with an exposure log of its own."""
    folders = (tmp_path / str(number) for number in count())

    def copy(step):
        monkeypatch.setenv("XDG_STATE_HOME", str(next(folders)))
        return copy_of(life.before[step], next(folders))

    return copy


def some_calls(step, protocol, names, most):
    """A seeded choice among the calls that a step makes."""
    calls = count()
    with at_each(names, lambda: next(calls)):
        step(protocol)
    total = next(calls)
    return random.Random(most).sample(range(total), min(most, total))


def killed(step, protocol, number):
    def work():
        with at_call(number, EFFECTS, lambda: os.kill(os.getpid(), signal.SIGKILL)):
            step(protocol)

    return in_child(work) == -signal.SIGKILL


@pytest.mark.parametrize(("step", "kills"), list(zip(STEPS, (25, 50, 25, 100), strict=True)))
def test_a_killed_step_resumes_to_the_same_bytes(life, fresh, step, kills):
    rng, kills = random.Random(kills), kills if THOROUGH else kills // 10
    numbers = some_calls(step, fresh(step), EFFECTS, kills)
    assert len(numbers) == kills
    for number in numbers:
        protocol = fresh(step)
        assert killed(step, protocol, number)
        if rng.random() < 0.3:
            killed(step, protocol, rng.randrange(40))  # again, while it recovers
        life.resume(step, protocol)


@pytest.mark.parametrize("step", STEPS)
def test_a_full_disk_at_any_write_can_be_retried(life, fresh, step):
    refusals = []

    def full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for number in some_calls(step, fresh(step), NEED_SPACE, 10_000 if THOROUGH else 3):
        protocol = fresh(step)
        try:
            with at_call(number, NEED_SPACE, full):
                step(protocol)
        except CajuError as error:
            refusals.append(error)
        life.resume(step, protocol)
    assert refusals and all("No space left" in each.message and "nothing is lost" in each.fix for each in refusals)


@pytest.mark.parametrize("step", [api.lock, api.amend, api.run])
def test_a_real_limit_on_file_size_tears_a_write_and_loses_nothing(life, fresh, step):
    size = 500 if step is api.lock else in_record(life.before[step], "ledger.jsonl").stat().st_size
    for room in range(50, 9000, 400 if THOROUGH else 3000) if step is api.run else [50]:
        protocol = fresh(step)

        def work():
            resource.setrlimit(resource.RLIMIT_FSIZE, (size + room, size + room))  # noqa: B023
            with pytest.raises(CajuError, match="nothing is lost"):
                step(protocol)  # noqa: B023

        assert in_child(work) == 0
        life.resume(step, protocol)
        assert len(read(protocol, "integrity.json")["recoveries"]) == (step is not api.lock)


def test_the_second_of_two_runs_is_refused_and_a_killed_one_blocks_nobody(life, fresh):
    protocol, under_way = fresh(api.run), FORK.Event()

    def pause(step, done, total):
        if done > 1:
            under_way.set()
            signal.pause()

    first = FORK.Process(target=lambda: api.run(protocol, progress=pause))
    first.start()
    try:
        assert under_way.wait(60)
        for rival in ("run", "lock", "amend", "report"):
            refused = command(rival, protocol)
            assert refused.exit_code == 1 and "another run is using" in refused.stderr
        assert api.status(protocol)["status"] == "INCOMPLETE"
    finally:
        first.kill()
        first.join()
    life.resume(api.run, protocol)


@pytest.mark.parametrize("step", [api.lock, api.amend, api.run])
def test_two_started_at_once_leave_one_record(life, fresh, step):
    for _ in range(10 if THOROUGH else 1):
        protocol, together = fresh(step), FORK.Barrier(2)

        def work():
            together.wait()  # noqa: B023
            try:
                step(protocol)  # noqa: B023
            except CajuError as error:
                sys.exit(3 if "another run is using" in error.message else 1)

        rivals = [FORK.Process(target=work) for _ in range(2)]
        for action in ("start", "join"):
            for rival in rivals:
                getattr(rival, action)()
        assert sorted(rival.exitcode for rival in rivals) in ([0, 0], [0, 3])
        life.resume(step, protocol)


def test_a_kernel_that_dies_in_unit_2_of_3_redoes_only_2_and_3(tmp_path):
    dying = MODEL.replace(
        "    return",
        """    if len(Path(log.name).read_text().split()) > 1 and Path(log.name).with_name("die").exists():
        __import__("os")._exit(9)
    return""",
    )
    table = [{"item": f"i{n:02d}", "x": gappy_rows()[at]["x"], "y": 1} for n, at in enumerate((0, 1, 3))]
    text = """caju 1
    use "model.py" as own
    data table("items.csv") { axes item input item.x: number truth item.y: number }
    cohort ALL for evaluation = item
    predict guess = own.guess(item.x, 2)
    summary found { error = mean(guess - item.y on ALL) }
    stage all { seal guess on ALL open ALL report found }
    """
    protocol = write_study(tmp_path, text, table, model=dying)
    (tmp_path / "die").touch()
    assert in_child(lambda: api.run(protocol)) == 9
    assert computed_units(protocol) == {"i00", "i01"}
    assert sealed_units(events(protocol)) == ["i00"] and not events(protocol, "open")
    (tmp_path / "die").unlink()
    api.run(protocol)
    assert computed_units(protocol) == {"i01", "i02"}


@pytest.fixture
def half_done(tmp_path):
    protocol = write_study(tmp_path / "study", HEAD + BODY)
    api.run(protocol, stage="predict")
    return protocol


def test_a_last_line_cut_at_any_byte_is_named_and_the_run_resumes(half_done, tmp_path):
    api.run(whole := copy_of(half_done, tmp_path / "whole"))
    *earlier, last = in_record(half_done, "ledger.jsonl").read_bytes().splitlines(keepends=True)
    for kept in range(1, len(last)) if THOROUGH else (1, 2, len(last) // 2, len(last) - 2, len(last) - 1):
        protocol = copy_of(half_done, tmp_path / str(kept))
        in_record(protocol, "ledger.jsonl").write_bytes(b"".join(earlier) + last[:kept])
        assert "torn" in api.status(protocol)["pending"][0]
        api.run(protocol)
        assert [each["dropped_bytes"] for each in read(protocol, "integrity.json")["recoveries"]] == [kept]
        assert read(protocol, "results.json") == read(whole, "results.json")


def test_a_damaged_middle_line_is_fatal(half_done):
    edit(in_record(half_done, "ledger.jsonl"), '"device":"cpu"', '"device":"cuda"')
    refused = command("run", half_done)
    assert refused.exit_code == 1 and "line 3, was changed" in refused.stderr


def test_lost_lines_are_fatal_and_the_sealed_files_stay(half_done):
    path, sealed = in_record(half_done, "ledger.jsonl"), set(in_record(half_done, "sealed").iterdir())
    path.write_bytes(path.read_bytes().splitlines(keepends=True)[0])
    assert "has lost lines" in command("run", half_done).stderr
    assert set(in_record(half_done, "sealed").iterdir()) == sealed


def test_a_lost_ledger_is_not_taken_for_a_lock_cut_short(half_done):
    for name in ("ledger.jsonl", "results.json", "integrity.json"):
        in_record(half_done, name).unlink()
    assert "ledger.jsonl is missing" in command("run", half_done).stderr


@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_bytes(b"other")])
def test_a_lost_seal_is_never_made_again_without_an_amendment(tmp_path, damage):
    noisy = "import numpy as np\ndef guess(x): return x + np.random.default_rng().normal(0, 0.01, len(x))"
    prediction = "predict guess = model.slope * own.guess(trial.x)"
    body = BODY.replace("predict guess = model.slope * trial.x", f'use "noisy.py" as own {prediction}')
    protocol = write_study(tmp_path, HEAD + body, noisy=noisy)
    api.run(protocol, stage="predict")
    seals = events(protocol, "seal")
    damage(in_record(protocol, "sealed") / (lost := seals[1]["predictions"]["guess"]["file"]))
    refused = command("run", protocol)
    assert refused.exit_code == 1 and lost in refused.stderr
    assert events(protocol, "seal") == seals and not events(protocol, "open")
    append(protocol, block(f"replace {prediction}"))
    assert api.amend(protocol)[0]["voided"] == ["seal guess"]
    api.run(protocol)
    assert sorted(sealed_units(events(protocol))) == sorted([*members(protocol, "DEV", "TEST")] * 2)
    assert lost in api.verify(protocol).faults[0]


def test_running_out_of_memory_is_no_failed_check(tmp_path):
    hungry = """
        from pathlib import Path
        def same(x):
            if Path(__file__).with_name("short").exists():
                raise MemoryError
            return x
    """
    check = 'use "own.py" as own check same = all(own.same(trial.x) == trial.x on PILOT) stage pilot { require same }\n'
    protocol = write_study(tmp_path, HEAD + check + BODY, own=hungry)
    (tmp_path / "short").touch()
    assert "out of memory" in command("run", protocol).stderr
    (tmp_path / "short").unlink()
    api.run(protocol)
    assert read(protocol, "integrity.json")["status"] == "PASS"
