"""Find the captures under a folder, prepare each one, and write the manifest."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..sources.manifest import pinhole
from ..sources.writer import RECORD_SIZE, ManifestWriter
from . import arkit, seven_scenes, tum
from .prepare import Prepared, prepare
from .scan import Matrix, Scan

DEV_SCANS = 8  # of the selected Training scans


class Imported(NamedTuple):
    manifest: Path | None  # None if every scan was excluded
    records: list[str]  # the scene ids written
    excluded: dict[str, str]  # the reason, by scan
    dropped: dict[str, dict[str, int]]  # frames left out, by scan and then by reason
    notes: list[str]  # what was assumed, or done differently from the study


class _Kind(NamedTuple):
    dataset: str
    identify: Callable[[Path, Collection[str]], Scan | None]
    read: Callable[[Scan, Matrix | None], None]
    looks_for: str


_ARKIT = _Kind("ARKitScenes", arkit.identify, arkit.read, arkit.TRAJECTORY)
_TUM = _Kind("TUM RGB-D", tum.identify, tum.read, "rgb.txt, depth.txt and groundtruth.txt")
_SEVEN = _Kind("7-Scenes or 3DMatch", seven_scenes.identify, seven_scenes.read, "frame-000000.pose.txt and the like")
_KINDS = {"auto": (_ARKIT, _TUM, _SEVEN), "arkitscenes": (_ARKIT,), "tum": (_TUM,), "7scenes": (_SEVEN,)}
_KINDS["3dmatch"] = _KINDS["7scenes"]
KINDS = tuple(_KINDS)

_Found = list[tuple[_Kind, Scan]]


def import_captures(
    folder: Path,
    out: Path,
    *,
    kind: str = "auto",
    split: str | None = None,
    splits_csv: Path | None = None,
    intrinsics: Sequence[float] | None = None,
    spacings: Sequence[int] | None = None,
    progress: Callable[[int, int, str], None] | None = None,
) -> Imported:
    """Write one record a scan, and `out/manifest.json`. `progress` gets the scans done, their total and a name."""
    _check_options(folder, kind, split, intrinsics, spacings)
    camera = None if intrinsics is None else pinhole(*intrinsics)
    found, tables = _find(folder, _KINDS[kind])
    result = Imported(out / "manifest.json", [], {}, {}, [])
    found = _without_namesakes(found, result)
    found, folds = _select(found, [splits_csv] if splits_csv else tables, result)
    with ManifestWriter(out / "manifest.json", RECORD_SIZE) as writer:
        for done, (scan_kind, scan) in enumerate(found):
            if progress:
                progress(done, len(found), scan.name)
            if record := _attempt(scan_kind, scan, camera, spacings, result):
                usual = _usual_split(scan_kind, scan, folds, result.records)
                notes = {"dataset": scan_kind.dataset, "spacing": record.spacing, "source_frames": record.sources}
                writer.add(scan.name, record.views, record.roles, place=scan.place, split=split or usual, **notes)
                result.records.append(scan.name)
            scan.shots.clear()
        if result.records:
            writer.commit()
    if progress and found:
        progress(len(found), len(found), found[-1][1].name)
    return result if result.records else result._replace(manifest=None)


def _check_options(
    folder: Path,
    kind: str,
    split: str | None,
    intrinsics: Sequence[float] | None,
    spacings: Sequence[int] | None,
) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give one capture's folder, or one that holds several")
    if kind not in _KINDS:
        raise InputError(f"--kind is one of {', '.join(KINDS)}, not {kind!r}")
    if split is not None and (not split or split != split.strip()):
        raise InputError(f"--split needs a name, such as TRAIN, not {split!r}")
    if intrinsics is not None and (len(intrinsics) != 4 or not all(value > 0 for value in intrinsics)):
        raise InputError(f"--intrinsics takes four positive numbers, fx fy cx cy in pixels, not {list(intrinsics)}")
    if spacings is not None and min(spacings, default=0) < 1:
        raise InputError(f"--spacings takes whole numbers of frames, each at least 1, not {list(spacings)}")


def _find(root: Path, kinds: Sequence[_Kind]) -> tuple[_Found, list[Path]]:
    """The scans and the ARKitScenes split tables, in path order."""
    found: _Found = []
    tables, visited = [], set()
    for name, folders, files in os.walk(os.path.normpath(root.absolute()), followlinks=True, onerror=_unreadable):
        folder, entries = Path(name), {*folders, *files}
        if folder.resolve() in visited:
            folders.clear()
            continue
        visited.add(folder.resolve())
        if arkit.SPLIT_TABLE in files:
            tables.append(folder / arkit.SPLIT_TABLE)
        scans = [(kind, scan) for kind in kinds if (scan := kind.identify(folder, entries))]
        found += scans[:1]
        folders[:] = [] if scans else sorted(each for each in folders if not each.startswith((".", "__MACOSX")))
    if not found:
        signs = "; ".join(f"{kind.dataset} has {kind.looks_for}" for kind in kinds)
        raise InputError(f"{root}: no capture was found in or under this folder ({signs}); archives must be unpacked")
    return found, tables


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be searched for captures: {error.strerror}")


def _without_namesakes(found: _Found, result: Imported) -> _Found:
    kept: dict[str, tuple[_Kind, Scan]] = {}
    for kind, scan in found:
        if (first := kept.setdefault(scan.name.casefold(), (kind, scan))[1]) is not scan:
            result.excluded[str(scan.folder)] = f"it has the same name as {first.folder}; rename it if it is no copy"
    return list(kept.values())


def _select(found: _Found, tables: Sequence[Path], result: Imported) -> tuple[_Found, dict[str, str]]:
    """The scans to prepare, with ARKitScenes' in the study's order, and each selected scan's fold."""
    present = {scan.name: scan for kind, scan in found if kind is _ARKIT}
    if not present:
        result.notes.extend(f"{table} was not used, as there is no ARKitScenes scan" for table in tables)
        return found, {}
    if not tables:
        result.notes.append(
            f"with no {arkit.SPLIT_TABLE}, the study's selection was not applied and each ARKitScenes scan counts as "
            "its own place, even if two show one room; give --splits-csv to apply it"
        )
        return found, {}
    picks, refusals = arkit.select(tables[0])
    for name in sorted(present.keys() - picks.keys()):
        result.excluded[name] = f"the study does not select it: {refusals.get(name, f'it is not in {tables[0]}')}"
    chosen = [name for name in picks if name in present]
    for name in chosen:
        present[name].place = picks[name].place
    result.notes.append(f"{tables[0]} selects {len(picks)} ARKitScenes scans, of which {len(chosen)} are in the folder")
    others = [(kind, scan) for kind, scan in found if kind is not _ARKIT]
    return [*((_ARKIT, present[name]) for name in chosen), *others], {name: picks[name].fold for name in chosen}


def _usual_split(kind: _Kind, scan: Scan, folds: Mapping[str, str], written: Sequence[str]) -> str:
    # Apple's download script puts a scan in <fold>/<video>/<video>_frames.
    fold = folds.get(scan.name, scan.folder.parent.parent.name if kind is _ARKIT else None)
    if fold == "Validation":
        return "ARKIT_VAL"
    # The selected Training scans come first, so the records written so far are all of that fold.
    return "DEV" if scan.name in folds and len(written) < DEV_SCANS else "TRAIN"


def _attempt(
    kind: _Kind, scan: Scan, camera: Matrix | None, spacings: Sequence[int] | None, result: Imported
) -> Prepared | None:
    try:
        kind.read(scan, camera)
        record = prepare(scan, spacings or scan.spacings)
    except InputError as reason:
        result.excluded[scan.name] = str(reason)
    except OSError as error:
        result.excluded[scan.name] = f"{error.filename} cannot be read: {error.strerror}"
    else:
        if spacings is None and scan.spacings is None:
            scan.notes.append(f"the spacing is {record.spacing}, the best of all that fit its {len(scan.shots)} frames")
        if kind is not _ARKIT:
            scan.notes.append(f"{kind.dataset} is held to looser limits on holes and depth error than the study's")
        result.notes.extend([f"{scan.name}: {'; '.join(scan.notes)}"] if scan.notes else [])
        return record
    finally:
        if +scan.dropped:
            result.dropped[scan.name] = dict(+scan.dropped)
    return None
