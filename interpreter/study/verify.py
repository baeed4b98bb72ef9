"""Checks a record from end to end. It writes nothing, needs no GPU, and runs the study's Python only if asked."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property

from caju_dsl.grammar.nodes import File

from .. import hashing
from ..errors import CajuError
from ..plan.model import Plan
from ..protocol import compile_plan
from ..record import files, ledger
from ..record.files import Json
from ..record.record import INTEGRITY, REPORT, RESULTS, Record, require_locked
from ..report.integrity_file import integrity
from ..report.results_file import results
from ..run.gate import DataMissingError, Gate
from ..run.members import resolve
from ..run.progress import Progress
from ..run.stages import Listener
from .audits import tell_of
from .binding import Bound, kernels_of, rebind
from .hashes import differences, present_file_hashes, present_source_hashes
from .locked import grown_text, recorded_plan, relocated
from .order import Order
from .paths import Study
from .prefix import has_blocks
from .replay import Replay
from .verification import Part, Verification

WORK = ("start", "seal", "freeze", "open", "read", "outcome", "stage")
REWRITE = "if a run was cut short, `caju-dsl report` writes it again"


def verify(study: Study, texts: Mapping[str, str], run_code: bool, listener: Listener) -> Verification:
    require_locked(study.folder)
    chain = Part("ledger", "events chained to the lock, its text and the amendments")
    with chain.catching():
        record = Record(study.folder)
        chain.count = len(record.history.events)
    if chain.faults:
        return Verification([chain])
    if record.torn:
        chain.fail(
            f"{ledger.NAME} ends in a torn line of {len(record.torn)} bytes; the next run drops it, on the record"
        )
    return _Verifier(study, record, run_code, listener).run(chain, texts)


class _Verifier:
    def __init__(self, study: Study, record: Record, run_code: bool, listener: Listener) -> None:
        self.study, self.record, self.run_code, self.listener = study, record, run_code, listener
        self.history, self.location = record.blank_history(), record.history.location
        self.final: Bound | None = None
        self.stored = Part("sealed", "stored files with their hashes")
        self.protocol = Part("protocol", "plans that pass the checker and have their hashes")
        self.data = Part("data", "data files with their hashes, giving the locked cohorts")
        self.order = Part("order", "seals, freezes, opens, reads and results in the plan's order")
        self.replayed = Part("results", "results and choices recomputed from the seals to the same bytes")
        self.derived = Part("files", "derived files that match the ledger")

    def run(self, chain: Part, texts: Mapping[str, str]) -> Verification:
        parts = [chain, self.stored, self.protocol, self.data, self.order, self.replayed, self.derived]
        found = Verification(parts, self.record.digest)
        self._check_stored()
        plan = None
        with self.protocol.catching():
            plan = recorded_plan(self.study, self.record)
        with self.protocol.catching():
            self._check_beside()
        if plan is None:
            for part in parts[3:]:
                part.omit("the plan could not be made")
            return found
        plan, self.location = relocated(self.study, self.record, plan, texts)
        with self.data.catching():
            self._check_data(plan)
        with self.protocol.catching():
            self._walk(plan.tree)
        found.status = Progress(plan, self.record.history).status()
        return found

    def _check_stored(self) -> None:
        stored = sorted(self.record.history.stored)
        for done, digest in enumerate(stored, 1):
            with self.stored.catching():
                self.record.store.get(digest)
                self.stored.count += 1
            self.listener("hash the sealed files", done, len(stored))
        for path in self.record.unlogged():
            self.stored.fail(f"{path} is in no event of the ledger; if a crash left it, the next run clears it away")

    def _check_beside(self) -> None:
        """The protocol file and the Python beside the record, of which it keeps its own copies."""
        history = self.record.history
        if not self.study.file.exists():
            self.protocol.omit(f"{self.study.file} is not here; the record's copy of the text was used")
        elif has_blocks(history.text, grown_text(self.study, history)):
            self.protocol.omit(f"{self.study.file} has an appended block that is not on record")
        locked = history.binding["sources"]
        for change in differences(history.binding, {"sources": locked | present_source_hashes(self.study, locked)}):
            self.protocol.fail(f"since the lock, something has {change}")

    def _check_data(self, plan: Plan) -> None:
        binding = self.record.history.binding
        present = present_file_hashes(plan)
        for change in differences(binding, {"files": binding["files"] | present}):
            self.data.fail(f"since the lock, something has {change}")
        for key in plan.files.keys() - present.keys():
            self.data.omit(f"{plan.files[key]} is not here")
        try:
            bound = rebind(plan, binding)
        except DataMissingError as error:
            self.data.omit(f"{error.message}; if it lies elsewhere, say where with --set")
            return
        absent = bound.gate.read_present()
        self.data.count = len(bound.gate.digests)
        if absent:
            self.data.omit(f"{len(absent):,} data files are not here, among them {absent[0].path}")
        elif self.has_its_cohorts(bound):
            self.final = bound

    def has_its_cohorts(self, bound: Bound) -> bool:
        plan, gate = bound.plan, bound.gate
        members = resolve(plan, gate, kernels_of(self.study, plan, gate, user_code=False))
        locked = {name: (cohort["purpose"], cohort["members"]) for name, cohort in bound.binding["cohorts"].items()}
        dealt = {name: (plan.cohorts[name].purpose, gate.index.ids[units].tolist()) for name, units in members.items()}
        for name in (name for name in {**locked, **dealt} if locked.get(name) != dealt.get(name)):
            self.data.fail(f"the locked cohort `{name}` is not what its declaration gives on this data")
        return locked == dealt

    def _walk(self, whole: File) -> None:
        events = self.record.history.events
        published = next((event for event in reversed(events) if event["event"] == "publish"), None)
        with ExitStack() as stack:
            epoch = stack.enter_context(_Epoch(self, whole))
            for event in events:
                self.listener("replay the ledger", event["seq"], len(events))
                if event["event"] in WORK:
                    epoch.check(event)
                elif event["event"] == "amend":
                    self._check_amendments(event)
                    stack.close()
                    epoch = stack.enter_context(_Epoch(self, whole))
                self.history.add(event)
                if event is published:
                    self._check_derived(epoch.progress, event)
            _ = epoch.progress  # a plan that has not run yet is checked too
        self._check_unpublished(events[published["seq"] :] if published else events, published is not None)

    def _check_amendments(self, event: Json) -> None:
        for audit in (self.record.audits[entry["number"]] for entry in event["audits"]):
            if self.history.formal_open and audit["kind"] != "deviation":
                self.order.fail(f"amendment {audit['number']} comes after formal truth was opened")
            if audit["before_lock"] and (event["seq"] != 2 or audit["changed"]):
                self.order.fail(f"amendment {audit['number']} claims to come before the lock")
            for name, cohort in audit["changed"].get("cohorts", {}).items():
                if self.history.barred(cohort):
                    self.order.fail(f"amendment {audit['number']} puts units whose truth was seen into `{name}`")

    def _check_derived(self, progress: Progress, event: Json) -> None:
        expected = {
            RESULTS: hashing.of_bytes(files.pretty(results(progress))),
            INTEGRITY: hashing.of_bytes(files.pretty(integrity(progress))),
            REPORT: event["report"],
        }
        if expected[RESULTS] != event["results"]:
            self.derived.fail(f"the {RESULTS} that line {event['seq']} published does not follow from the ledger")
        for name, digest in expected.items():
            path = self.study.folder / name
            if not path.is_file():
                self.derived.fail(f"{path} is missing; {REWRITE}")
            elif hashing.of_file(path) != digest:
                self.derived.fail(f"{path} does not match {ledger.NAME}: one of them was changed; {REWRITE}")
            else:
                self.derived.count += 1

    def _check_unpublished(self, later: list[Json], published: bool) -> None:
        for name in () if published else (RESULTS, INTEGRITY):
            if (self.study.folder / name).exists():
                self.derived.fail(f"{self.study.folder / name} is there, but {ledger.NAME} has no line that wrote it")
        if any(event["event"] in WORK or (published and event["event"] == "amend") for event in later):
            self.derived.omit(f"{RESULTS} does not yet hold the latest work; {REWRITE}")


class _Epoch(ExitStack):
    """The events from the lock or an amendment to the next amendment. Its plan is made only if it is needed."""

    def __init__(self, verifier: _Verifier, whole: File) -> None:
        super().__init__()
        self.verifier, self.whole = verifier, whole

    @cached_property
    def progress(self) -> Progress:
        own, history = self.verifier, self.verifier.history
        overrides, stored = own.study.overrides(history, own.location), own.record.sources(history)
        tree = self.whole.up_to(len(history.text))
        plan = compile_plan(own.study.file, history.text, overrides, stored=stored, tree=tree)
        purposes = {name: cohort["purpose"] for name, cohort in history.binding["cohorts"].items()}
        if (plan.digest, {name: each.purpose for name, each in plan.cohorts.items()}) != (
            history.binding["plan"],
            purposes,
        ):
            raise CajuError("the recorded text does not give the recorded plan")
        if not tell_of(history.amendments, plan, own.record.locked_text):
            raise CajuError("the files in audit/ do not match the amendments in the recorded text")
        own.protocol.count += 1
        return Progress(plan, history)

    @cached_property
    def order(self) -> Order:
        return Order(self.progress)

    @cached_property
    def replay(self) -> Replay | None:
        own, plan, binding = self.verifier, self.progress.plan, self.verifier.history.binding
        if own.final is None or own.stored.faults or own.data.faults:
            own.replayed.omit("nothing is recomputed without the locked data and sealed files")
            return None
        final = own.final
        if binding["data"] != final.binding["data"] or not binding["files"].items() <= final.binding["files"].items():
            own.replayed.omit("results from before an amendment changed the data or a file cannot be recomputed")
            return None
        assert plan.data and final.plan.data
        plan.data = plan.data._replace(paths=final.plan.data.paths)  # the same bytes, wherever they lay then
        same = (plan.data, plan.graph.layout) == (final.plan.data, final.plan.graph.layout)
        bound = rebind(plan, binding, final.gate if same else Gate(plan, binding["data"]))
        if binding != final.binding and not own.has_its_cohorts(bound):
            return None
        replay = Replay(own.study, bound, self.progress, own.record.store, own.replayed, own.run_code)
        return self.enter_context(replay)

    def check(self, event: Json) -> None:
        part = self.verifier.order
        for fault in self.order.faults(event):
            part.fail(f"{ledger.NAME}, line {event['seq']}: {fault}")
        part.count += event["event"] not in ("start", "stage")
        if part.faults:
            self.verifier.replayed.omit("nothing is recomputed after a fault in the order")
        elif self.replay:
            self.replay.check(event)
