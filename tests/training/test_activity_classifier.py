"""The head `activity`: its fit, and its labels."""

import numpy as np
import pandas as pd

from platelog.models.networks import load_head, save_head
from platelog.models.siglip import WIDTH
from platelog.schemas.records import ACTIVITIES
from platelog.training.datasets import LABELS_DIRECTORY
from platelog.training.fitting.activity_classifier import fit_activity_to_embeddings


def normalize_rows(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def test_head_keeps_its_prompts_and_learns_what_they_miss(tmp_path):
    rng = np.random.default_rng(0)
    prompts = {group: normalize_rows(rng.normal(size=(2, WIDTH))) for group in (*ACTIVITIES, "held")}
    labels = np.arange(400) % len(ACTIVITIES)
    # The prompts describe every activity but shopping, whose images lie in a direction of their own.
    directions = np.array([0.15 * prompts[activity][0] for activity in ACTIVITIES])
    directions[ACTIVITIES.index("shopping")] = 0.5 * normalize_rows(rng.normal(size=(1, WIDTH)))
    embeddings = normalize_rows(directions[labels] + 0.03 * rng.normal(size=(400, WIDTH)))
    probe = [np.zeros((WIDTH, 1)), np.zeros(1)]
    save_head(fit_activity_to_embeddings(prompts, probe, embeddings[:300], labels[:300], np.ones(300)), tmp_path)

    head = load_head("activity", tmp_path)
    assert np.mean(np.argmax(head(embeddings[300:])[0], 1) == labels[300:]) > 0.9
    logits, held_logits = head(np.stack([prompts["held"][1], prompts["eating"][1]]))
    assert np.argmax(logits, 1).tolist() == [ACTIVITIES.index("eating")] * 2
    assert held_logits[0] > 0 > held_logits[1]


def test_labelled_stills_keep_the_split_of_their_set(data):
    labels = pd.read_csv(LABELS_DIRECTORY / "activities.csv")
    assert set(labels.activity) == set(ACTIVITIES)
    for set_name in ("first-person", "worn-stills"):
        rows = labels[labels.set == set_name]
        splits = pd.read_csv(data / set_name / "labels.csv").set_index("image").split
        assert rows.split.tolist() == splits[rows.image].tolist()
