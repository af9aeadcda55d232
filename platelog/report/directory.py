"""Writes a report's pages to its output directory, without mixing anonymous and identifying reports."""

import hashlib
import re
from enum import StrEnum
from pathlib import Path

from platelog.analysis.outputs import prepare_output_file, scan_tree
from platelog.errors import PlatelogError
from platelog.report.templating import create_template_environment
from platelog.schemas.records import Row

_TEMPLATES = create_template_environment()
_PAGE_PATTERNS = ("index.html", "participants.html", "participants/*.html")
_GENERATOR_TAG = b'<meta name="generator" content="Platelog">'
_HEAD_BYTES = 16_384  # Covers a page's title, styles and navigation links.
_MAX_STEM_LENGTH = 60
_HASH_LENGTH = 8


class ReportKind(StrEnum):
    """The values are phrases for error messages."""

    FULL = "a full report"
    ANONYMOUS = "an anonymous report (--cohort-only)"
    PARTICIPANT = "one participant's page (--participant)"


class ReportDirectory:
    """The output directory of one report."""

    def __init__(self, path: Path, kind: ReportKind) -> None:
        """Delete an earlier report of the same `kind` in `path`, whose pages may show participants who have withdrawn.

        Raise PlatelogError, and delete nothing, if a page there is of another kind or not Platelog's.
        """
        self._path = path
        existing_pages = [page for pattern in _PAGE_PATTERNS for page in path.glob(pattern)]
        for page in existing_pages:
            existing_kind = _detect_kind(page)
            if existing_kind is None:
                raise PlatelogError(f"{page} is no page of a Platelog report. Name another directory.")
            if existing_kind != kind:
                raise PlatelogError(
                    f"{path} holds {existing_kind}; expected no report, or {kind} to replace. "
                    "Name another directory, or delete that report first."
                )
        _require_anonymous_directories(path, kind)
        for page in existing_pages:
            page.unlink()

    def write_page(self, page_path: str, template_name: str, context: Row) -> None:
        """Render the template `report/<template_name>.html` with `context` to the relative `page_path`."""
        html = _TEMPLATES.get_template(f"report/{template_name}.html").render(context, get_page_path=get_page_path)
        prepare_output_file(self._path / page_path).write_text(html, encoding="utf-8")


def get_page_path(participant_id: str) -> str:
    """Return the relative path of a participant's page. It is safe in a URL, and unique even if case is ignored."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", participant_id)[:_MAX_STEM_LENGTH]
    if stem == participant_id == participant_id.upper():
        return f"participants/{stem}.html"
    id_hash = hashlib.sha256(participant_id.encode()).hexdigest()[:_HASH_LENGTH]
    return f"participants/{stem}.{id_hash}.html"


def _require_anonymous_directories(directory: Path, kind: ReportKind) -> None:
    """Raise if writing `kind` to `directory` would leave identifying pages under an anonymous report's directory."""
    if kind != ReportKind.ANONYMOUS:
        for parent in directory.parents:
            if _detect_kind(parent / "index.html") == ReportKind.ANONYMOUS:
                raise PlatelogError(
                    f"{parent} holds {ReportKind.ANONYMOUS}; expected a directory outside it for {kind}."
                )
        return
    for page in (Path(entry) for entry in scan_tree(directory) if entry.name.endswith(".html")):
        if _detect_kind(page) not in (None, ReportKind.ANONYMOUS):
            raise PlatelogError(f"{page} identifies participants; expected a directory without such pages for {kind}.")


def _detect_kind(page: Path) -> ReportKind | None:
    """Return the kind of report that `page` belongs to, or None if it is not a readable page of a report."""
    try:
        with page.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return None
    if _GENERATOR_TAG not in head:
        return None
    if b'participants.html"' in head or page.with_name("participants.html").exists():
        return ReportKind.FULL
    return ReportKind.ANONYMOUS if b"<title>Cohort report" in head else ReportKind.PARTICIPANT
