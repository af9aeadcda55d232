"""Custom foods that were compiled for other heads are compiled again, without a change to the study."""

import shutil

import pytest

from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.schemas.settings import Settings
from platelog.store.log import LogStore
from platelog.study.directory import Study
from platelog.training.recompilation import prepare_study_artifacts
from platelog.transforms.context import PipelineContext
from platelog.vision.artifacts import load_study_artifacts
from platelog.vision.custom_foods import OutdatedFoodsError
from tests.stored_formats.test_reprocess import ARCHIVED_MEALS, list_kept_meals
from tests.stored_formats.test_without_models import read_files


def test_only_a_change_of_heads_counts_as_outdated(stored, retrained_heads):
    study = Study(Directory(stored / "study"))
    with pytest.raises(OutdatedFoodsError):
        load_study_artifacts(study, Settings(), retrained_heads)
    with (stored / "study/foods.csv").open("a") as sheet:
        sheet.write("Uji,50,1,10,1,\n")
    with pytest.raises(PlatelogError, match=r"'Uji' in foods\.csv is new"):
        prepare_study_artifacts(study, Settings(), None)


@pytest.mark.slow
def test_compiled_foods_serve_former_and_new_heads(stored, retrained_heads, server, tmp_path, monkeypatch):
    """A shipped food with a photo of its own needs no text encoder."""
    from platelog.training.custom_foods import compile_foods

    shutil.copytree(stored / "study/_foods/Menu 7", tmp_path / "study/_foods/pizza")
    (tmp_path / "study/foods.csv").write_text("name,kcal\npizza,250\n")
    study = Study(Directory(tmp_path / "study"))
    compile_foods(study, server)
    former_version = load_study_artifacts(study, Settings()).version
    files_before = read_files(tmp_path / "study")
    with monkeypatch.context() as patch:
        patch.setenv("PLATELOG_HEADS", str(retrained_heads))
        patch.setenv("PLATELOG_CACHE", str(tmp_path / "cache"))
        new_version = prepare_study_artifacts(study, Settings(), server).version
        assert read_files(tmp_path / "study") == files_before
        assert len(compile_foods(study, server)) == 1
        assert load_study_artifacts(study, Settings()).version == new_version != former_version
    assert load_study_artifacts(study, Settings()).version == former_version


@pytest.mark.slow
@pytest.mark.soak
def test_reprocess_compiles_the_stored_foods_for_new_heads(stored, retrained_heads, run, server, monkeypatch):
    files_before = read_files(stored / "study")
    monkeypatch.setenv("PLATELOG_HEADS", str(retrained_heads))
    run(stored / "study", stored / "log", reprocess=True, recogniser="bag-of-features")
    assert list_kept_meals(stored) == ARCHIVED_MEALS
    assert read_files(stored / "study") == files_before

    study = Study(Directory(stored / "study"))
    store = LogStore(Directory(stored / "log"))
    settings = study.load_settings({"recogniser": "bag-of-features"})
    worker_context = PipelineContext(study, store, settings, server, store.load_versions())
    monkeypatch.delenv("PLATELOG_HEADS")  # A worker gets the heads from its context.
    assert worker_context.load_artifacts().version == store.load_versions().catalogue
