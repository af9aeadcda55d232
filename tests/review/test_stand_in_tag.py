"""A meal's page tags the foods that have the composition of a stand-in."""

import re

from tests.logs import make_participant
from tests.review.studies import write_study
from tests.review.support import open_client, read_meals_by_hour


def test_only_stand_in_is_tagged(tmp_path):
    log_directory = write_study(tmp_path, [make_participant("P01", {0: {13: {"mandazi": 300, "cooked kale": 100}}})])
    with open_client(log_directory) as client:
        page = client.get(f"/meal?token=secret&id=P01&meal={read_meals_by_hour(log_directory).meal_id[13]}")
    assert re.findall(r">Stand-in: ([^<]*)<", page.text) == ["mandazi"]
