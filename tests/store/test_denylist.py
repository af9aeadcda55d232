"""The salted hashes of withdrawn frames."""

from random import Random

from platelog.filesystem import Directory
from platelog.store.denylist import add_holders, add_to_denylist, list_withdrawals_by_holder, load_denylist


def test_denylist_contains_exactly_the_added_frame_ids_and_stores_none_of_them(tmp_path):
    random, directory = Random(0), Directory(tmp_path)
    frame_ids = [random.randbytes(16).hex() for _ in range(300)]
    add_to_denylist(directory, "empty", [])
    assert not load_denylist(directory)
    add_to_denylist(directory, "first", frame_ids[:100])
    assert frame_ids[100] not in load_denylist(directory)
    add_to_denylist(directory, "second", frame_ids[100:200])
    denylist = load_denylist(directory)
    assert [frame_id for frame_id in frame_ids if frame_id in denylist] == frame_ids[:200]
    assert len(denylist.digests_by_salt) == 1
    stored = "".join(path.read_text() for path in tmp_path.rglob("*.json"))
    assert not any(frame_id[:16] in stored for frame_id in frame_ids)


def test_two_logs_store_different_digests_of_one_frame_id(tmp_path):
    digests = set()
    for directory in (Directory(tmp_path / "first"), Directory(tmp_path / "second")):
        add_to_denylist(directory, "name", ["0" * 32])
        digests |= {array.tobytes() for array in load_denylist(directory).digests_by_salt.values()}
    assert len(digests) == 2


def test_withdrawals_are_listed_by_holder(tmp_path):
    add_holders(directory := Directory(tmp_path), "first", ["B", "C"])
    add_holders(directory, "second", ["B"])
    assert list_withdrawals_by_holder(directory) == {"B": ("first", "second"), "C": ("first",)}
