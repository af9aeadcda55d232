from platelog.filesystem import Directory
from platelog.study.directory import Study


def test_symlinks_are_followed_except_to_ancestors(tmp_path):
    card = tmp_path / "card"
    card.mkdir()
    (card / "a.jpg").write_bytes(b"abc")
    (card / "again").symlink_to(card)
    (tmp_path / "study").mkdir()
    (tmp_path / "study/P [1] é").symlink_to(card)
    study = Study(Directory(tmp_path / "study"))
    assert study.list_participants() == ["P [1] é"]
    assert [file.path for file in study.list_complete_files("P [1] é")] == ["P [1] é/a.jpg", "P [1] é/again"]
