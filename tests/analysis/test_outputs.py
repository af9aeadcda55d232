import shutil

import pytest

from platelog import PlatelogError
from tests.logs import get_time, invoke_cli, make_participant
from tests.report.files import read_tree
from tests.review.studies import write_study


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A log, its study without any sheet, a copy of that study, and links into and out of them."""
    root = tmp_path_factory.mktemp("project")
    write_study(root, [make_participant("P01", {0: {13: {"pizza": 300}}})])
    shutil.copytree(root / "study", root / "moved")
    for name in ("card", "out", "dangling"):
        (root / name).mkdir()
    (root / "study/P01/card2").symlink_to(root / "card")
    (root / "link").symlink_to(root / "log/days")
    (root / "out/participants").symlink_to(root / "log/participants")
    (root / "dangling/index.html").symlink_to(root / "log/days/index.html")
    for directory in (root, root / "study"):
        (directory / "w.csv").write_text(f"id,time,kcal\nP01,{get_time(0, 13)},300")
    return root


@pytest.fixture(autouse=True)
def working_directory(project, monkeypatch):
    monkeypatch.chdir(project)


def assert_refused(project, *arguments):
    contents = read_tree(project)
    with pytest.raises(PlatelogError, match="expected a path outside every log and study"):
        invoke_cli(*arguments)
    assert read_tree(project) == contents


@pytest.mark.parametrize(
    "output",
    ["log", "log/days", "link/new", "link/../new", "new/../study", "study/P01/card2/new", "card", "moved/new"],
)
def test_commands_on_a_log_refuse_outputs_in_the_log_or_its_study(project, output):
    assert_refused(project, "export", "log", output, "--format", "csv", "--overwrite")
    assert_refused(project, "report", "log", output)
    assert_refused(project, "evaluate", "log", "--weighed", "w.csv", "--plot", f"{output}/plot.png")


@pytest.mark.parametrize("arguments", [("simulate",), ("demo",), ("export-models",), ("train", "data", "--out")])
def test_other_commands_refuse_outputs_in_a_log(project, arguments):
    assert_refused(project, *arguments, "link/new")


@pytest.mark.parametrize("option", ["--overlay", "--masks"])
def test_estimate_refuses_outputs_in_a_log_or_a_study(project, option):
    frame = next((project / "study/P01").glob("*.jpg"))
    assert_refused(project, "estimate", frame, option, "log/days")
    assert_refused(project, "estimate", frame, option, "study/P01/new")
    assert_refused(project, "estimate", frame, option, "moved/new", "--study", "moved")


def test_report_never_writes_through_a_link_in_its_directory(project):
    assert_refused(project, "report", "log", "out")
    invoke_cli("report", "log", "dangling", "--cohort-only")
    assert not (project / "log/days/index.html").exists()


def test_output_beside_the_log_is_written(project):
    contents = read_tree(project / "log")
    invoke_cli("export", "log", "log/new/../../log-export", "--format", "csv")
    invoke_cli("export", "log", "log-export", "--format", "csv", "--overwrite")
    assert (project / "log-export/days.csv").exists()
    assert read_tree(project / "log") == contents


def test_default_plot_is_not_written_into_the_study(project):
    contents = read_tree(project / "study")
    assert invoke_cli("evaluate", "log", "--weighed", "study/w.csv").startswith("Total bias")
    assert read_tree(project / "study") == contents
