"""The `rgbd.episodes` source: places, their episodes, and each episode's query and history views."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..frames import Frames
from .base import Axis, DataFile, Indices, Reader, Values
from .layout import Field
from .manifest import Frame, Manifest, Record
from .reading import read_depth, read_rgb

CONTEXT_ROLES = ("context_a", "context_b")
QUERY_ROLES = ("primary_query", "secondary_query", "query")
VIEW_AXES = ("query", "history")


@dataclass(frozen=True, eq=False)
class _Episode:
    key: str
    record: Record
    context: int
    arrived: tuple[Frame, ...]
    views: Mapping[str, Mapping[str, Frame]]  # by axis, then by id, in id order


class Episodes:
    """One episode for each record and context role. Protected records are left out unread."""

    def __init__(
        self,
        manifests: Sequence[Path],
        read: Reader,
        *,
        contexts: Sequence[str] = CONTEXT_ROLES,
        stream: int = 4,
        queries: str = "primary_query",
    ) -> None:
        _check_arguments(manifests, contexts, stream, queries)
        opened = [Manifest(file, read) for file in _manifest_files(manifests)]
        self.generated = any(manifest.generated for manifest in opened)
        self._size = _common_size(opened)
        self._manifest_files = [manifest.file for manifest in opened]
        homes = _place_homes(opened)
        places = sorted(homes)
        self._place_files = [homes[place][0] for place in places]
        self._place_text = {
            "split": _objects(homes[place][1][0].split for place in places),
            "source": _objects(file.path.stem for file in self._place_files),
        }
        self._episodes: list[_Episode] = []
        counts = []
        for place in places:
            episodes = [each for record in homes[place][1] for each in _episodes(record, contexts, stream, queries)]
            self._episodes += sorted(episodes, key=lambda episode: episode.key)
            counts.append(len(episodes))
        self.axes = {
            "place": Axis(_objects(places), _parents([])),
            "episode": Axis(_objects(episode.key for episode in self._episodes), _parents(counts)),
        }
        self._views: dict[str, list[Frame]] = {}
        for axis in VIEW_AXES:
            views = [episode.views[axis] for episode in self._episodes]
            self.axes[axis] = Axis(_objects(key for each in views for key in each), _parents(map(len, views)))
            self._views[axis] = [frame for each in views for frame in each.values()]

    @property
    def files(self) -> Sequence[DataFile]:
        return [*self._manifest_files, *_files(frame for _, frame, _ in self._uses())]

    def validate(self, read: Reader) -> None:
        self._check_truth_is_apart()
        seen: set[DataFile] = set()
        measured: set[DataFile] = set()
        for _, frame, is_truth in self._uses():
            if frame.rgb not in seen:
                read_rgb(read, frame.rgb, self._size, frame.where)
            if frame.depth not in seen:
                depth = read_depth(read, frame.depth, self._size, frame.where)
                if not is_truth and _zero_invalid(depth).any():
                    measured.add(frame.depth)
            seen |= {frame.rgb, frame.depth}
        for episode in self._episodes:
            if measured.isdisjoint(frame.depth for frame in episode.arrived):
                raise InputError(f"{episode.record.where}: no arrived frame of {episode.key} has any valid depth")

    def files_of(self, field: Field, cells: Indices) -> Sequence[DataFile]:
        if field.axis == "episode":
            return _files(frame for cell in cells for frame in self._episodes[cell].arrived)
        if field.role == "truth":
            return list(dict.fromkeys(getattr(self._views[field.axis][cell], field.name) for cell in cells))
        places = cells if field.axis == "place" else self.axes["episode"].parents[self.axes[field.axis].parents[cells]]
        return list(dict.fromkeys(self._place_files[place] for place in places))

    def load(self, field: Field, cells: Indices, read: Reader) -> Values:
        if field.axis == "place":
            return Values(self._place_text[field.name][cells], None)
        if field.axis == "episode":
            return Values(_objects(self._arrived(self._episodes[cell], read) for cell in cells), None)
        frames = [self._views[field.axis][cell] for cell in cells]
        if field.name == "camera":
            return Values(_objects(frame.camera for frame in frames), None)
        if field.name == "rgb":
            return Values(self._rgb(frames, read) / 255.0, None)
        depth = self._depth(frames, read)
        finite = np.isfinite(depth)
        return Values(_zero_invalid(depth).astype(np.float64), None if finite.all() else finite)

    def truth_hashes(self, digests: Mapping[str, str]) -> Sequence[str]:
        # The queries' content alone: a place is recognised under another name, context or stream length.
        truth: dict[str, set[str]] = {place: set() for place in self.axes["place"].ids}
        for episode in self._episodes:
            truth[episode.record.place].update(digests[file.name] for file in _files(episode.views["query"].values()))
        return [hashlib.sha256(" ".join(sorted(each)).encode()).hexdigest() for each in truth.values()]

    def _arrived(self, episode: _Episode, read: Reader) -> Frames:
        rgb, depth = self._rgb(episode.arrived, read), _zero_invalid(self._depth(episode.arrived, read))
        rgb.setflags(write=False)
        depth.setflags(write=False)
        return Frames(tuple(frame.camera for frame in episode.arrived), rgb, depth, episode.context, episode.key)

    def _rgb(self, frames: Sequence[Frame], read: Reader) -> NDArray[np.uint8]:
        images = [read_rgb(read, frame.rgb, self._size, frame.where) for frame in frames]
        return np.array(images, dtype=np.uint8).reshape(-1, *self._size, 3)

    def _depth(self, frames: Sequence[Frame], read: Reader) -> NDArray[np.float32]:
        maps = [read_depth(read, frame.depth, self._size, frame.where) for frame in frames]
        return np.array(maps, dtype=np.float32).reshape(-1, *self._size)

    def _uses(self) -> list[tuple[str, Frame, bool]]:
        """Each served frame once, with its place and whether it is truth."""
        uses = []
        for episode in self._episodes:
            place = episode.record.place
            uses += [(place, frame, False) for frame in episode.arrived]
            uses += [(place, frame, True) for views in episode.views.values() for frame in views.values()]
        return list(dict.fromkeys(uses))

    def _check_truth_is_apart(self) -> None:
        first_uses: dict[str, tuple[str, Frame, bool]] = {}
        for place, frame, is_truth in self._uses():
            for file in (frame.rgb, frame.depth):
                use = first_uses.setdefault(os.path.realpath(file.path), (place, frame, is_truth))
                other_place, other, other_is_truth = use
                if is_truth != other_is_truth:
                    cause = "serves as both input and truth"
                elif is_truth and place != other_place:
                    cause = f"is the truth of two places, {other_place} and {place}"
                else:
                    continue
                raise InputError(f"{frame.where}: the file {file.path} {cause}; it is also used by {other.where}")


def _check_arguments(manifests: Sequence[Path], contexts: Sequence[str], stream: int, queries: str) -> None:
    if not manifests:
        raise InputError("rgbd.episodes needs at least one manifest")
    named = isinstance(contexts, list | tuple) and all(isinstance(role, str) for role in contexts)
    if not named or not contexts or len(set(contexts)) < len(contexts):
        raise InputError(f"rgbd.episodes: contexts must be a list of different role names, not {contexts!r}")
    if not isinstance(stream, int) or stream < 0:
        raise InputError(f"rgbd.episodes: stream must be a whole number of frames, not {stream!r}")
    if not isinstance(queries, str):
        raise InputError(f"rgbd.episodes: queries must be the name of a role, not {queries!r}")


def _manifest_files(paths: Sequence[Path]) -> Iterator[DataFile]:
    repeats: Counter[str] = Counter()
    for path in paths:
        repeats[path.name] += 1
        yield DataFile(path.name if repeats[path.name] == 1 else f"{path.name}#{repeats[path.name]}", path)


def _common_size(manifests: Sequence[Manifest]) -> tuple[int, int]:
    first = manifests[0]
    for other in manifests:
        if other.size != first.size:
            sizes = f"{list(other.size)}, but {first.file.path} has {list(first.size)}"
            raise InputError(f'{other.file.path}: "image_size" is {sizes}; one study needs one size')
    return first.size


def _place_homes(manifests: Sequence[Manifest]) -> dict[str, tuple[DataFile, list[Record]]]:
    """Each place's manifest and records. A record that any manifest protects is left out of all of them."""
    protected = frozenset().union(*(manifest.protected for manifest in manifests))
    homes: dict[str, tuple[DataFile, list[Record]]] = {}
    scenes: dict[str, DataFile] = {}
    for manifest in manifests:
        for record in manifest.records(protected):
            file, records = homes.setdefault(record.place, (manifest.file, []))
            if file != manifest.file:
                raise InputError(f"{record.where}: the place {record.place} is in two manifests; see {file.path}")
            if record.scene in scenes:
                raise InputError(f'{record.where}: this "scene_id" is used twice; see {scenes[record.scene].path}')
            if records and records[0].split != record.split:
                splits = f"{record.split} here and {records[0].split} in record {records[0].scene}"
                raise InputError(f"{record.where}: the place {record.place} has two splits, {splits}")
            scenes[record.scene] = file
            records.append(record)
    if not homes:
        paths = ", ".join(str(manifest.file.path) for manifest in manifests)
        raise InputError(f'{paths}: there is no record in "scenes" that is not protected')
    return homes


def _episodes(record: Record, contexts: Sequence[str], stream: int, queries: str) -> Iterator[_Episode]:
    roles, where = record.roles, record.where
    for role in (*contexts, queries):
        if not roles.get(role):
            usable = ", ".join(name for name, ids in roles.items() if ids) or "none"
            raise InputError(f'{where}: the role "{role}" is missing or empty; the roles with frames are: {usable}')
    if roles.get("stream"):
        raise InputError(f'{where}: the role "stream" must be empty, as the stream is taken from the free frames')
    held_out = {frame: role for role in (*QUERY_ROLES, queries) for frame in roles.get(role, ())}
    in_context = {frame for role in (*CONTEXT_ROLES, *contexts) for frame in roles.get(role, ())}
    free = sorted(record.frames.keys() - held_out.keys() - in_context)
    if len(free) < stream:
        raise InputError(f"{where}: a stream of {stream} needs {stream} frames with no role, but there are {len(free)}")
    streamed = [free[round(step * (len(free) - 1) / max(stream - 1, 1))] for step in range(stream)]
    views = {
        axis: {f"{frame:04d}": record.frames[frame] for frame in sorted(ids, key="{:04d}".format)}
        for axis, ids in (("query", roles[queries]), ("history", set(free) - set(streamed)))
    }
    for role in contexts:
        arrived = [*roles[role], *streamed]
        for frame in held_out.keys() & arrived:
            raise InputError(
                f'{where}, frame {frame}: the roles "{role}" and "{held_out[frame]}" overlap in this frame'
            )
        if (query := min(roles[queries])) < max(arrived):
            raise InputError(f"{where}, frame {query}: a query must come after the last arrived frame, {max(arrived)}")
        frames = tuple(record.frames[frame] for frame in arrived)
        yield _Episode(f"{record.scene}/{role}", record, len(roles[role]), frames, views)


def _zero_invalid(depth: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.where(np.isfinite(depth) & (depth > 0), depth, np.float32(0))


def _files(frames: Iterable[Frame]) -> list[DataFile]:
    return list(dict.fromkeys(file for frame in frames for file in (frame.rgb, frame.depth)))


def _objects(items: Iterable[object]) -> NDArray[np.object_]:
    return np.fromiter(items, dtype=object)


def _parents(counts: Iterable[int]) -> Indices:
    repeats = np.fromiter(counts, dtype=np.int64)
    return np.repeat(np.arange(len(repeats), dtype=np.int64), repeats)
