"""The commands that fit classifiers to a study's custom foods: `compile-foods` and `train-recogniser`."""

from pathlib import Path
from typing import Annotated

import typer

from platelog.cli.parameters import ServingOption
from platelog.schemas.choices import Classifier

StudyArgument = Annotated[str, typer.Argument(metavar="STUDY", show_default=False)]


def compile_foods(study_directory: StudyArgument, serving: ServingOption = None) -> None:
    """Validate a study's foods.csv, and learn the appearance of its foods from their names and photos."""
    from platelog.filesystem import Directory
    from platelog.study.directory import Study
    from platelog.training import custom_foods

    samples = custom_foods.compile_foods(Study(Directory(study_directory)), serving)
    photo_count = sum(len(sample.photos) for sample in samples)
    print(f"foods.csv is sound. Foods learned now: {len(samples):,}, with {photo_count:,} photos.")


def train_recogniser(
    set_directory: Annotated[
        Path, typer.Argument(metavar="SET", help="A labelled set, with each photo's `food` in labels.csv.")
    ],
    study_directory: StudyArgument,
    max_word_count: Annotated[
        int, typer.Option("--words", min=10, max=10_000, help="The maximum number of visual words in the codebook.")
    ] = 10_000,
    classifier: Annotated[Classifier, typer.Option(help="The type of classifier.")] = "svm",
    filters: Annotated[
        list[str] | None, typer.Option("--where", metavar="COLUMN=VALUE", help="Use only the matching photos.")
    ] = None,
) -> None:
    """Train the bag-of-features recogniser for a study. It uses no pretrained weights."""
    from platelog.filesystem import Directory
    from platelog.study.custom_foods import get_models_directory, load_study_catalogue
    from platelog.study.directory import Study
    from platelog.training.bag_of_features import compute_accuracy, train_bag_of_features
    from platelog.training.evaluation.labelled_set import LabelledSet
    from platelog.vision.artifacts import BAG_OF_FEATURES_FILENAME

    study = Study(Directory(study_directory))
    catalogue = load_study_catalogue(study, study.load_settings({}))
    models_directory = get_models_directory(study)
    train_set = LabelledSet(set_directory, "train", filters or ())
    model = train_bag_of_features(train_set, catalogue, max_word_count, classifier)
    models_directory.write_bytes(BAG_OF_FEATURES_FILENAME, model.to_bytes())
    model_path = models_directory.get_full_path(BAG_OF_FEATURES_FILENAME)
    print(f"Wrote {model_path}: {len(model.foods)} foods and {len(model.codebook):,} words.")

    full_set = LabelledSet(set_directory, "all", filters or ())
    dev_rows = [row for row in full_set.rows if row.get("split") == "dev"]
    if dev_rows:
        accuracy = compute_accuracy(model, full_set, dev_rows, catalogue)
        print(f"It names {accuracy:.1%} of the {len(dev_rows):,} dev photos right.")
    print('To use it, put recogniser = "bag-of-features" in study.toml.')
