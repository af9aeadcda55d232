"""`platelog hei` on files to which a spreadsheet user has added totals or means."""

import csv
import io

import pytest

from platelog.cli.analysis import score_recalls
from platelog.diet.hei import HEI_INPUTS
from platelog.errors import PlatelogError
from platelog.schemas.nutrients import CONSTITUENTS

HEADINGS = ["KCAL"] + [
    constituent.asa24 for constituent in CONSTITUENTS if constituent.name in set(HEI_INPUTS) - {"kcal"}
]


def make_row(labels, scale):
    return ",".join([labels, str(1000 * scale), *[str(scale)] * (len(HEADINGS) - 1)])


@pytest.fixture
def run_hei(tmp_path, capsys):
    def run_command(*extra_rows, line_end="\n", population=False):
        rows = [",".join(["UserName,RecallNo", *HEADINGS]), make_row("Max,1", 1), make_row("B,1", 2), *extra_rows]
        (tmp_path / "Totals.csv").write_text("".join(row + line_end for row in rows))
        score_recalls(tmp_path / "Totals.csv", population)
        output = capsys.readouterr()
        return list(csv.DictReader(io.StringIO(output.out))), output.err

    return run_command


@pytest.mark.parametrize("population", [False, True])
@pytest.mark.parametrize(
    ("labels", "scale"),
    [("Total,", 3), ("TOTAL:,2", 3), ("Grand Total,", 3e3), (",Mean", 1.5), ("SD,", 0.7), (",", 3), ("Yhteensä,", 3)],
)
def test_summary_row_is_reported_and_not_scored(run_hei, labels, scale, population):
    rows, errors = run_hei(make_row(labels, scale), population=population)
    assert rows == run_hei(population=population)[0]
    assert "line 4 is a summary" in errors


def test_recall_that_equals_the_sum_of_the_others_is_scored(run_hei):
    assert [row["UserName"] for row in run_hei(make_row("C,1", 3))[0]] == ["Max", "B", "C"]


def test_row_without_an_id_is_refused(run_hei):
    with pytest.raises(PlatelogError, match="line 4 has no UserName"):
        run_hei(make_row(",", 1.5))


def test_trailing_comma_makes_no_difference(run_hei):
    assert run_hei(line_end=",\n") == run_hei()
