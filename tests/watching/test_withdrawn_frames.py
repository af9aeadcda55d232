"""Withdrawals and renames through whole runs, with the real models."""

import hashlib
import shutil
from datetime import timedelta

import pytest

from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental.withdrawal import backfill_withdrawn_frames, plan_withdrawal
from platelog.schemas.tables import FRAMES, ITEMS, REJECTS
from platelog.store.check import check_log
from platelog.store.log import LogStore
from platelog.study.directory import Study
from platelog.training.simulator import render_random_room
from tests.incremental.test_withdrawals import search_log
from tests.logs import invoke_cli
from tests.support import MORNING, UNSEEN_SEED, assert_same_log, write_frames
from tests.watching.support import read_rows, write_breakfast
from tests.watching.test_forget import mark_not_eaten

pytestmark = pytest.mark.slow


@pytest.fixture
def log(cards, tmp_path):
    return shutil.copytree(tmp_path / "expected", tmp_path / "log")


def hash_files(directory):
    return {hashlib.sha256(path.read_bytes()).hexdigest()[:32] for path in directory.rglob("*.JPG")}


def list_owners(log, table=ITEMS):
    return sorted({row["participant_id"] for row in read_rows(log, table)})


@pytest.mark.parametrize("is_copied_first", [True, False])
def test_frames_on_an_unwiped_card_go_and_never_come_back(log, cards, run, asked, is_copied_first):
    if is_copied_first:
        shutil.copytree(cards / "A", cards / "B/old")
        (cards / "study.toml").write_text("participant_depth = 1")
        run(cards, log)
    write_breakfast(cards / "A", start=MORNING + timedelta(days=1))  # These are never stored under A.
    invoke_cli("forget", log, "A", "--yes")
    assert search_log(log, hash_files(cards / "A")) == set()
    assert check_log(LogStore(Directory(log))) == []
    shutil.copytree(cards / "A", cards / "B/old", dirs_exist_ok=True)
    asked.clear()
    run(cards, log)
    assert search_log(log, hash_files(cards / "A")) == set()
    assert (len(read_rows(log, FRAMES)), len(read_rows(log)), asked.total()) == (6, 1, 0)


def test_backfill_hashes_the_directory_of_a_withdrawal_by_the_release(log, cards, run):
    store = LogStore(Directory(log))
    store.directory.write_bytes(
        "_corrections/withdrawal-0.json", plan_withdrawal(store, "A", None).model_dump_json().encode()
    )
    invoke_cli("forget", log, "A", "--yes")
    shutil.rmtree(log / "_state/withdrawn")
    shutil.copytree(cards / "A", cards / "B/old")
    backfill_withdrawn_frames(Study(Directory(cards)), store)
    run(cards, log)
    assert search_log(log, hash_files(cards / "A")) == set()
    assert len(read_rows(log, FRAMES)) == 6


def test_backfill_spares_frames_of_another_participant_in_the_directory(log, cards, run):
    invoke_cli("forget", log, "A", "--yes")
    shutil.rmtree(log / "_state/withdrawn")
    shutil.copytree(cards / "B", cards / "A/retracted")
    backfill_withdrawn_frames(Study(Directory(cards)), LogStore(Directory(log)))
    run(cards, log)
    assert list_owners(log) == ["B"]


@pytest.mark.parametrize("has_run", [True, False])
def test_renamed_directory_keeps_its_meals_and_corrections(log, cards, tmp_path, run, asked, has_run):
    (cards / "A").rename(cards / "A_")
    if has_run:  # With a new frame, since a run leaves out a directory that holds nothing new.
        write_frames(cards / "A_", render_random_room(UNSEEN_SEED, (320, 240)), MORNING + timedelta(days=1), 1)
        run(cards, log)
        assert (list_owners(log), list_owners(log, REJECTS)) == (["A", "B"], ["A_"])
    with pytest.raises(PlatelogError, match=r"platelog rename \S+ A A_"):
        invoke_cli("forget", log, "A", "--yes")
    mark_not_eaten(log, next(meal for meal in read_rows(log) if meal["participant_id"] == "A"))
    (cards / "exclusions.csv").write_text("id,start,end\nA,2026-07-01 10:00,2026-07-01 11:00\n")
    with pytest.raises(PlatelogError, match="Change their id to 'A_' first"):
        invoke_cli("rename", log, "A", "A_")
    (cards / "exclusions.csv").unlink()
    asked.clear()
    invoke_cli("rename", log, "A", "A_")
    assert {meal["participant_id"]: meal["review"] for meal in read_rows(log)} == {"A_": "not_eaten", "B": None}
    assert check_log(LogStore(Directory(log))) == []
    renamed = shutil.copytree(log, tmp_path / "renamed")
    run(cards, log)
    assert_same_log(log, renamed)
    assert asked.total() == 0
