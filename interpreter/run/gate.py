"""The only reader of data files. It checks each against its hash, and serves truth only for opened units."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from caju_dsl.kernels.errors import InputError
from caju_dsl.kernels.sources.base import DataFile, Indices, Source
from caju_dsl.kernels.sources.layout import Field

from .. import hashing
from ..errors import CajuError, RecordError, RunError
from ..plan.graph import Node
from ..plan.model import Plan
from .block import Block, Index
from .table import Table, make
from .watch import read_as_gate

MOVED = "if the data has moved, say where with --set; if it has to change, append an amendment"
RENAMED = "data may move, but its files keep their names; if it has to change, append an amendment"


class DataMissingError(CajuError):
    """The locked data is not where the protocol says."""


class Gate:
    """Without `digests` the gate is taking them, for a lock."""

    def __init__(self, plan: Plan, digests: Mapping[str, str] | None = None) -> None:
        assert plan.data
        self._layout, self._locked = plan.graph.layout, digests
        self.digests: dict[str, str] = {}  # of the files read so far
        try:
            self.source = self._open_source(plan)
            if digests is None:
                self.source.validate(self.read)
                self.read_all()
        except InputError as error:
            raise CajuError(str(error)) from None
        self.index = Index(self._layout, self.source.axes)
        self.opened = np.zeros(len(self.index.ids), bool)
        self.generated: bool = getattr(self.source, "generated", False)

    def _open_source(self, plan: Plan) -> Source:
        assert plan.data
        if plan.data.source == "table":
            from caju_dsl.kernels.sources.table import TableSource

            return TableSource(plan.data.paths[0], self._layout, self.read)
        from caju_dsl.kernels.sources.rgbd import Episodes

        return Episodes(plan.data.paths, self.read, **plan.data.options)

    def read(self, file: DataFile) -> bytes:
        try:
            data = read_as_gate(file.path)
        except OSError as error:
            if self._locked is None:
                raise  # the source says which record names the file
            raise DataMissingError(f"the data file {file.path} cannot be read: {error.strerror}", MOVED) from None
        digest = hashing.of_bytes(data)
        if self._locked is not None and file.name not in self._locked:
            raise RecordError(f"the data file {file.path} is not one of those that were locked", RENAMED)
        if digest != (self._locked or self.digests).get(file.name, digest):
            raise RecordError(f"the data file {file.path} has changed since it was locked", f"restore it; {MOVED}")
        self.digests[file.name] = digest
        return data

    def read_all(self) -> None:
        for file in self.read_present()[:1]:
            self.read(file)

    def read_present(self) -> list[DataFile]:
        """Check the files that are here, and give those that are not."""
        absent = []
        for file in (file for file in self.source.files if file.name not in self.digests):
            try:
                self.read(file)
            except DataMissingError:
                absent.append(file)
        return absent

    def field(self, node: Node) -> Field:
        return next(each for each in self._layout.fields if (each.axis, each.name) == (node.type.axis, node["name"]))

    def is_open(self, units: Indices) -> bool:
        return bool(self.opened[units].all())

    def serve(self, node: Node, block: Block) -> Table:
        field = self.field(node)
        if field.role == "truth" and not self.is_open(block.units):
            raise RunError(f"the gate refuses `{field}`: the truth of these units is not open")
        try:
            return make(field.axis, (), *self.source.load(field, block.cells[field.axis], self.read))
        except InputError as error:
            raise RunError(str(error)) from None

    def truth(self, units: Indices) -> dict[str, list[str] | None]:
        """These units by the hash of the truth that they belong to; None where a hash is one unit's alone."""
        hashes = self._truth_hashes
        groups: dict[str, list[str]] = defaultdict(list)
        for unit, name in zip(units.tolist(), self.index.ids[units].tolist(), strict=True):
            groups[hashes[unit]].append(name)
        sharing = Counter(hashes)
        return {digest: None if sharing[digest] == 1 else names for digest, names in groups.items()}

    @cached_property
    def _truth_hashes(self) -> Sequence[str]:
        return self.source.truth_hashes(self._locked or self.digests)

    def files_of(self, fields: Iterable[Node], block: Block) -> list[str]:
        found = (self.source.files_of(self.field(node), block.cells[str(node.type.axis)]) for node in fields)
        return sorted({file.name for files in found for file in files})
