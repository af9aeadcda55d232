"""Finds the frames that lie under more than one participant, as when a camera is reused without being erased."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.schemas.tables import FRAMES, REJECTS
from platelog.store.denylist import load_denylist
from platelog.store.log import LogStore

Claims = dict[str, dict[str, str]]
"""For each participant, the frames that are rejected as shared, and another claimant of each."""

CLAIMS_PATH = "_state/claims.json"
WITHDRAWN_CLAIMANT = "a participant who has withdrawn"
"""Release 0.1.0 wrote this as the other claimant. Such an entry stays until its frame is in the denylist."""
_PREFIX_LENGTH = 16


def load_claims(store: LogStore) -> Claims:
    """Return the stored claims, which are empty if no frame is shared."""
    try:
        return json.loads(store.directory.read_bytes(CLAIMS_PATH))
    except FileNotFoundError:
        return {}


def update_claims(store: LogStore, study_directory: Directory | None = None) -> None:
    """Derive the claims from the tables and store them. `study_directory` defaults to that of the last run."""
    stored_claims = load_claims(store)
    denylist = load_denylist(store.directory)
    claims: Claims = defaultdict(dict)
    if shared_frames := _find_shared_frames(store):
        is_in_study = _create_file_check(study_directory or _get_last_study(store))
        for frame_id, paths in shared_frames.items():
            stored_rivals = {claimant: stored_claims.get(claimant, {}).get(frame_id) for claimant in paths}
            owner_id = _select_owner({claimant for claimant in paths if is_in_study(paths[claimant])}, stored_rivals)
            for claimant in paths.keys() - {owner_id}:
                claims[claimant][frame_id] = owner_id or min(paths.keys() - {claimant})
    for claimant, others in stored_claims.items():
        claims[claimant] |= {frame_id: other for frame_id, other in others.items() if other == WITHDRAWN_CLAIMANT}
    kept = {
        claimant: {frame_id: other for frame_id, other in others.items() if frame_id not in denylist}
        for claimant, others in claims.items()
    }
    _save_claims(store, {claimant: others for claimant, others in kept.items() if others}, stored_claims)


def rename_claimant(store: LogStore, old_id: str, new_id: str) -> None:
    """Move the claims of `old_id` to `new_id`, and drop those between the two."""
    stored_claims = load_claims(store)
    claims: Claims = defaultdict(dict)
    for claimant, others in stored_claims.items():
        for frame_id, other in others.items():
            new_claimant = new_id if claimant == old_id else claimant
            new_other = new_id if other == old_id else other
            if new_claimant != new_other:
                claims[new_claimant][frame_id] = new_other
    _save_claims(store, claims, stored_claims)


def _save_claims(store: LogStore, claims: Claims, stored_claims: Claims) -> None:
    if claims != stored_claims:
        store.directory.write_bytes(CLAIMS_PATH, json.dumps(claims, sort_keys=True).encode())


def _select_owner(claimants_with_file: set[str], stored_rivals: Mapping[str, str | None]) -> str | None:
    """Return the claimant who keeps a shared frame: the one who had it alone, unless their file competes with a copy.

    `claimants_with_file` has the claimants whose file is in the study. `stored_rivals` maps every claimant to the
    other claimant in their stored claim, or to None if they have none.
    """
    uncontested = {claimant for claimant, other in stored_rivals.items() if other is None}
    # A claimant without a file was stored by an earlier run than one with a file.
    candidates = (uncontested & set(stored_rivals.values())) or (uncontested - claimants_with_file)
    if len(candidates) != 1 or candidates < claimants_with_file:
        return None
    return candidates.pop()


def _get_last_study(store: LogStore) -> Directory | None:
    last_run = store.load_last_run()
    return Directory(last_run["study"]) if last_run else None


def _create_file_check(study_directory: Directory | None) -> Callable[[str], bool]:
    """Return a predicate for paths that lists each directory once. A file that cannot be checked counts as present."""

    @cache
    def list_paths(directory: str) -> set[str] | None:
        try:
            return {file.path for file in study_directory.list_entries(directory)[1]} if study_directory else None
        except (OSError, PlatelogError):
            return None

    def is_in_study(path: str) -> bool:
        paths = list_paths(path.rpartition("/")[0])
        return paths is None or path in paths

    return is_in_study


def _find_shared_frames(store: LogStore) -> dict[str, dict[str, str]]:
    """Return, for each frame id with several claimants, its path under each."""

    def read_parts(*columns: str) -> Iterator[pa.Table]:
        return (part.drop_null() for table in (FRAMES, REJECTS) for part in store.iter_table_parts(table, columns))

    # Prefixes keep millions of ids small in memory. The rare collision is resolved by the second pass.
    prefix_dtype = f"S{_PREFIX_LENGTH}"
    prefix_arrays = (part["frame_id"].to_numpy().astype(prefix_dtype) for part in read_parts("frame_id"))
    prefixes = np.concatenate([np.empty(0, prefix_dtype), *prefix_arrays])
    prefixes.sort()
    is_repeated = prefixes[1:] == prefixes[:-1]
    if not is_repeated.any():
        return {}
    repeated_prefixes = pa.array(np.unique(prefixes[1:][is_repeated]).astype(str))
    paths: dict[str, dict[str, str]] = defaultdict(dict)
    for part in read_parts("frame_id", "participant_id", "path"):
        part_prefixes = pc.utf8_slice_codeunits(part["frame_id"], 0, _PREFIX_LENGTH)
        for row in part.filter(pc.is_in(part_prefixes, repeated_prefixes)).to_pylist():
            paths[row["frame_id"]][row["participant_id"]] = row["path"]
    return {frame_id: by_claimant for frame_id, by_claimant in paths.items() if len(by_claimant) > 1}
