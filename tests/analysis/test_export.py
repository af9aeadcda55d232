import hashlib
import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest

from platelog import PlatelogError, open_log
from platelog.schemas.nutrients import USDA_CONSTITUENTS
from platelog.schemas.tables import TABLES
from tests.logs import UNSAFE_ID, invoke_cli, write_log


def read_asa24(directory):
    """Return the Items and Totals files in `directory` as data frames."""
    return (pd.read_csv(directory / name, dtype={"UserName": str}) for name in ("Items.csv", "Totals.csv"))


def test_asa24_export_of_empty_log_has_headers(data, tmp_path):
    invoke_cli("export", write_log(tmp_path / "log", []), tmp_path, "--format", "asa24")
    for name in ("Items", "Totals"):
        header = (data / f"asa24/{name.lower()}_header.csv").read_text()
        assert (tmp_path / f"{name}.csv").read_text().strip() == header.strip()


def test_asa24_export_has_valid_days_and_items_sum_to_totals(log_directory, tmp_path):
    output = invoke_cli("export", log_directory, tmp_path, "--format", "asa24")
    assert "7 valid, and 3 left out (1 short_wear, 2 unmeasured_meal)" in output
    items, totals = read_asa24(tmp_path)
    days = open_log(log_directory).pandas("days").query("valid")
    for constituent in USDA_CONSTITUENTS:
        assert list(totals[constituent.asa24]) == pytest.approx(list(days[constituent.name]), abs=1e-5)
    sums = items.groupby("RecallRecId", sort=False).KCAL.agg(["sum", "size"])
    assert list(sums["sum"]) == pytest.approx(list(totals.KCAL))
    assert list(sums["size"]) == list(totals.NumFoods)
    assert set(totals.UserName) == {"007", "P01", f"'{UNSAFE_ID}"}
    assert list(totals.query("UserName == 'P01'").RecallNo) == [1, 4, 5]
    first_recall = items.query("UserName == 'P01' and RecallNo == 1")
    assert list(first_recall.Occ_Name) == [1, 1, 3, 3, 4]
    assert list(first_recall.FoodNum) == [1, 2, 3, 4, 5]
    assert (first_recall.Occ_Time.iloc[0], first_recall.FoodAmt.sum()) == ("06/01/2026 8:00", 950)


def test_asa24_export_with_all_days_marks_invalid_days_and_leaves_unknowns_blank(log_directory, tmp_path):
    invoke_cli("export", log_directory, tmp_path, "--format", "asa24", "--all-days")
    items, totals = (frame.query("UserName == 'P01'") for frame in read_asa24(tmp_path))
    assert list(totals.RecallStatus) == [2, 5, 5, 2, 2]
    assert list(totals.DataComp) == [1, 2, 2, 1, 1]
    assert totals.iloc[1]["KCAL":"A_DRINKS"].isna().all()
    (unmeasured,) = items[items.KCAL.isna()].itertuples()
    assert (unmeasured.Occ_Time, unmeasured.FoodComp) == ("06/02/2026 13:00", 2)


@pytest.mark.parametrize("export_format", ["csv", "parquet"])
def test_frozen_export_is_complete_and_reproducible(log_directory, tmp_path, export_format):
    for name in "ab":
        invoke_cli("export", log_directory, tmp_path / name, "--format", export_format)
    checksums = (tmp_path / "a/SHA256SUMS").read_text()
    assert checksums == (tmp_path / "b/SHA256SUMS").read_text()
    files = (path for path in sorted((tmp_path / "a").iterdir()) if path.name != "SHA256SUMS")
    assert checksums.splitlines() == [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}" for path in files]
    manifest = json.loads((tmp_path / "a/manifest.json").read_text())
    counts = {step: tuple(step_counts.values()) for step, step_counts in manifest["counts"].items()}
    assert counts == {
        "enrolled": (4, 10),
        "worn": (4, 10),
        "worn_enough": (4, 9),
        "complete": (3, 7),
        "analysed": (3, 7),
    }
    assert manifest["settings"]["timezone"] == "Europe/Berlin"
    assert "catalogue_version" in manifest["versions"]
    dictionary = pd.read_csv(tmp_path / "a/dictionary.csv").set_index(["table", "column"])
    assert "standard recipes" in dictionary.caution["days", "sodium_mg"]
    for table in TABLES:
        if export_format == "parquet":
            assert open_log(tmp_path / "a").arrow(table.name) == open_log(log_directory).arrow(table.name)
            assert pq.read_schema(tmp_path / f"a/{table.name}.parquet").field(0).metadata[b"meaning"]
        else:
            cells = pd.read_csv(tmp_path / f"a/{table.name}.csv", dtype=str, keep_default_na=False)
            assert (list(cells), len(cells)) == (table.schema.names, manifest["rows"][table.name])
            assert not any(cell.startswith("=") for cell in cells.to_numpy().ravel())


def test_export_replaces_files_only_with_overwrite(log_directory, tmp_path):
    (tmp_path / "Totals.csv").write_text("real recalls")
    with pytest.raises(PlatelogError, match=r"already holds Totals\.csv"):
        invoke_cli("export", log_directory, tmp_path, "--format", "asa24")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["real recalls"]
    invoke_cli("export", log_directory, tmp_path, "--format", "asa24", "--overwrite")
    assert (tmp_path / "Totals.csv").read_text().startswith("RecallRecId")


def test_export_rejects_inconsistent_tables(log_directory, tmp_path):
    log_copy = shutil.copytree(log_directory, tmp_path / "log")
    max((log_copy / "items").iterdir(), key=lambda path: len(pq.read_table(path))).unlink()
    with pytest.raises(PlatelogError, match="disagree on 1 participant"):
        invoke_cli("export", log_copy, tmp_path / "out", "--format", "csv")
    assert not (tmp_path / "out").exists()
