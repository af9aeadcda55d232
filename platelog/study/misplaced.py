"""Detects files that look like a study's sheet but have a name or location that is never read."""

import difflib
import re
import unicodedata
from functools import lru_cache

from platelog.filesystem import is_system_path

_EXCLUSIONS_FILE_NAME = "exclusions.csv"
_PERIODS_FILE_NAME = "periods.csv"
# Lock files, backups and partial downloads, and scripts that write a sheet.
_IGNORED_NAME = re.compile(r"^[~#]|(~|zone\.identifier|\.(bak|swp|tmp|lock|part|crdownload|py|ipynb|r|do|sas|sh))$")
_TABLE_SUFFIX = re.compile(r"\.(csv|tsv|tab|txt|xls[xmb]?|ods|numbers|gsheet)\b")
_PRIVACY_REQUEST = re.compile(r"exclu[ds]e|exclusion|\bexcl\b|\bopt ?outs?\b")
_PRIVACY_TABLE = re.compile(r"redact|\bprivacy\b|\bprivate\b|\b(do not|dont) (use|analy[sz]e)\b|\bto (delete|remove)\b")
_COPY_WORDS = {"copy", "of", "kopie", "von", "copie", "de", "copia", "new", "final", "updated", "latest", "v", "list"}
_MIN_SIMILARITY = 0.84


def is_misplaced_sheet(path: str) -> bool:
    """Return whether `path`, relative to the study, is named like a sheet but would not be read as one."""
    return _match_sheet(path) is not None


def describe_misplaced_sheet(path: str) -> str:
    """Return the error message for a `path` for which `is_misplaced_sheet` is true."""
    sheet_name = _match_sheet(path)
    return (
        f"{path} would be ignored: only {sheet_name} at the top level of the study is read. "
        f"Save it as {sheet_name} there, or add its lines to that file, and move it out of the study."
    )


def _match_sheet(path: str) -> str | None:
    """Return the name of the sheet that `path` resembles, or None if it resembles none or is that sheet."""
    *directories, name = unicodedata.normalize("NFKC", path).lower().split("/")
    if _IGNORED_NAME.search(name) or is_system_path(path):
        return None
    is_table = bool(_TABLE_SUFFIX.search(name)) or "." not in name
    if is_table and "exclusions" in directories:
        return _EXCLUSIONS_FILE_NAME
    # Without their digits, the names of a card's sidecars are all the same, so the result is cached.
    words = tuple(re.findall(r"[^\W\d_]+", name.rpartition(".")[0] or name))
    if sheet_name := _match_privacy_sheet(words, is_table):
        return None if path.lower() == sheet_name else sheet_name
    # A study has many other files about its participants and foods, so only a copy of these two sheets counts.
    for stem in ("participants",) if directories else ("participants", "foods"):
        is_other_file = bool(directories) or name.partition(".")[0] != stem
        if is_table and is_other_file and set(words) - _COPY_WORDS == {stem}:
            return f"{stem}.csv"
    return None


@lru_cache(maxsize=1024)
def _match_privacy_sheet(words: tuple[str, ...], is_table: bool) -> str | None:
    """Return which of the sheets that keep frames private a file name with these `words` resembles, if any."""
    text = " ".join(words)
    if "criteri" in text:  # The protocol's inclusion and exclusion criteria.
        return None
    if _PRIVACY_REQUEST.search(text) or _has_similar_word(words, "exclusions"):
        return _EXCLUSIONS_FILE_NAME
    if is_table and _PRIVACY_TABLE.search(text) and not {"notice", "policy", "statement"}.intersection(words):
        return _EXCLUSIONS_FILE_NAME
    if is_table and (re.search(r"periods|period\b", text) or _has_similar_word(words, "periods")):
        return _PERIODS_FILE_NAME
    return None


def _has_similar_word(words: tuple[str, ...], expected: str) -> bool:
    candidates = [word for word in words if word[0] == expected[0]]
    return bool(difflib.get_close_matches(expected, candidates, 1, _MIN_SIMILARITY))
