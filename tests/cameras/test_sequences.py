"""Clock faults, second cameras and resized copies, from names and times alone."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from platelog.cameras.copies import ImageSummary, find_resized_copies
from platelog.cameras.sequences import find_clock_faults, find_interleaved_directories
from platelog.schemas.records import FileInfo

NOON = datetime(2026, 6, 2, 12, tzinfo=UTC)
RESET = datetime(2016, 1, 1, tzinfo=UTC)
INTERVAL = timedelta(seconds=30)
NAME_FORMATS = [
    "P/DCIM/100GOPRO/G001{index:04}.JPG",
    "P/IMG_{index}.jpg",
    "P/DATA/{time:%Y_%m_%d/%H}/B{index:08}_21TEST_{time:%Y%m%d_%H%M%S}E.JPG",
]


def make_times(start, count, interval=INTERVAL):
    return [start + index * interval for index in range(count)]


def assign_paths(times, name_format=NAME_FORMATS[0], first_index=0):
    return {name_format.format(index=index, time=time): time for index, time in enumerate(times, first_index)}


@pytest.mark.parametrize("name_format", NAME_FORMATS)
@pytest.mark.parametrize("wrong_start", [RESET, NOON - timedelta(hours=5), NOON.replace(year=2090)])
def test_frames_after_clock_jump_get_correction(name_format, wrong_start):
    times = assign_paths([*make_times(NOON, 6), *make_times(wrong_start, 5)], name_format)
    faults = find_clock_faults(times)
    assert list(faults) == list(times)[6:]
    assert [times[path] + fault.correction for path, fault in faults.items()] == make_times(NOON, 11)[6:]


def test_frames_before_clock_was_set_are_faulty():
    times = assign_paths([*make_times(RESET, 4), *make_times(NOON, 6)])
    assert list(find_clock_faults(times)) == list(times)[:4]


def test_frames_after_clock_was_restored_are_valid():
    times = assign_paths([*make_times(NOON, 4), *make_times(RESET, 4), *make_times(NOON + timedelta(hours=3), 4)])
    assert list(find_clock_faults(times)) == list(times)[4:8]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.booleans(), st.randoms())
def test_correct_clock_has_no_faults(daily_counts, does_counter_restart, random):
    times = {}
    for day, count in enumerate(daily_counts):
        first_index = 0 if does_counter_restart else sum(daily_counts[:day])
        paths = assign_paths(make_times(NOON + timedelta(days=day), count), NAME_FORMATS[2], first_index)
        times |= {path: time for index, (path, time) in enumerate(paths.items()) if not index or random.random() < 0.9}
    assert find_clock_faults(times) == {}


def test_missing_first_frames_of_a_restarted_counter_are_no_jump():
    first_day = assign_paths(make_times(NOON, 6), NAME_FORMATS[2], first_index=4)
    second_day = assign_paths(make_times(NOON + timedelta(days=1), 10), NAME_FORMATS[2])
    del second_day[list(second_day)[4]]
    assert find_clock_faults(first_day | second_day) == {}


@pytest.mark.parametrize(("start", "fault_count"), [(RESET, 3), (RESET + timedelta(days=40), 0)])
def test_frames_from_1_january_years_earlier_are_faulty_without_a_counter(start, fault_count):
    times = assign_paths([*make_times(NOON, 5), *make_times(start, 3)], "P/{time:%Y-%m-%d_%H%M%S}.jpg")
    assert list(find_clock_faults(times)) == list(times)[8 - fault_count :]


def test_counter_wraparound_and_dst_end_are_not_jumps():
    wrapped = assign_paths(make_times(NOON, 9), first_index=9991) | assign_paths(
        make_times(NOON + timedelta(days=3), 9)
    )
    set_back = assign_paths([*make_times(NOON, 9), *make_times(NOON - timedelta(minutes=55), 9)])
    assert find_clock_faults(wrapped) == find_clock_faults(set_back) == {}


@pytest.mark.parametrize(
    ("times", "frozen_count"),
    [
        ([NOON] * 44, 44),
        ([*make_times(NOON - 5 * INTERVAL, 5), *[NOON] * 12], 12),
        ([*[NOON] * 10, NOON + INTERVAL], 0),  # A burst.
        ([time for time in make_times(NOON, 3, timedelta(minutes=1)) for _ in range(30)], 0),  # Whole minutes.
    ],
)
def test_frozen_clock_is_distinguished_from_burst_and_coarse_clock(times, frozen_count):
    assert [fault.reason for fault in find_clock_faults(assign_paths(times)).values()] == [
        "frozen_clock"
    ] * frozen_count


@pytest.mark.parametrize(("offset", "expected"), [(INTERVAL / 3, ("UK/A", "UK/B")), (timedelta(days=1), None)])
def test_second_camera_is_detected_only_if_frames_interleave(offset, expected):
    first = assign_paths(make_times(NOON, 4), "UK/A/100GOPRO/GOPR{index:04}.JPG")
    second = assign_paths(make_times(NOON + offset, 4), "UK/B/100GOPRO/GOPR{index:04}.JPG")
    assert find_interleaved_directories(first | second) == expected


def test_one_sequence_in_two_directories_is_not_interleaved():
    times = {f"P/{'ab'[index % 2]}/IMG_{index}.jpg": time for index, time in enumerate(make_times(NOON, 20))}
    assert find_interleaved_directories(times) is None


def test_resized_copy_requires_same_name_time_and_scene():
    def make_summary(directory, size, time=NOON, layout=(0,) * 16):
        return ImageSummary(FileInfo(f"P/{directory}/IMG_1.jpg", size, "0"), time, layout)

    copies = [make_summary("864", 300, layout=(9,) * 16), make_summary("thumbnail", 10, None, None)]
    others = [make_summary("card2", 200, NOON + INTERVAL), make_summary("camera2", 200, layout=(300,) * 16)]
    assert find_resized_copies([make_summary("full", 900), *copies, *others]) == {image.file.path for image in copies}
