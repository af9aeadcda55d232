import pytest

from platelog.incremental.scan import ScanResult, split_batches


@pytest.mark.parametrize(
    ("participant_count", "image_count", "expected_sizes"),
    [(1200, 5, [500, 500, 200]), (7, 14_000, [3, 3, 1]), (2, 90_000, [1, 1])],
)
def test_split_batches_limits_images_and_participants(participant_count, image_count, expected_sizes):
    scan_results = {f"P{index}": ScanResult(image_count, "") for index in range(participant_count)}
    batches = list(split_batches(list(scan_results), scan_results))
    assert [len(batch) for batch in batches] == expected_sizes
    assert {participant_id for batch in batches for participant_id in batch} == scan_results.keys()
