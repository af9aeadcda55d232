"""The frozen encoders' features of images and of text. The large ones are cached on disk, so a stopped run resumes."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from rich.progress import track

from platelog.diet.catalogue import Catalogue
from platelog.models.dinov2 import Dino
from platelog.models.mobilenet import MobileNet
from platelog.models.networks import embed_whole_image
from platelog.models.pretrained import DINO, MOBILENET, SIGLIP_IMAGES
from platelog.models.siglip import LAYERS, ImageTower, RegionPooling
from platelog.training.fitting.loop import compile_batched, save_atomically
from platelog.training.text_embeddings import embed_classes, embed_texts

SIGLIP_LOGIT_SCALE = 100
"""About SigLIP's own factor from a cosine similarity to a logit."""
_CHUNK_SIZE = 64


class CachedPatches:
    """An array [images, 14, 14, features] with one file for each image. Indexing it loads only the given rows."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([np.load(self._paths[row])["features"] for row in rows])


class FeatureExtractor:
    """Runs the frozen encoders on RGB images [SIDE, SIDE, 3] and on text."""

    def __init__(self, cache_directory: Path) -> None:
        self._cache_directory = cache_directory / f"{SIGLIP_IMAGES.revision}-{'-'.join(map(str, LAYERS))}"

    def encode_siglip(self, images: Sequence[np.ndarray]) -> CachedPatches:
        """Return SigLIP's features for each patch of `images`."""
        return _encode_cached(images, self._cache_directory, lambda batch: self._run_siglip(batch))

    def encode_dino(self, images: Sequence[np.ndarray]) -> CachedPatches:
        """Return DINOv2's features for each patch of `images`."""
        directory = self._cache_directory.with_name(DINO.revision)
        return _encode_cached(images, directory, lambda batch: self._run_dino(batch))

    def encode_crops(self, images: Sequence[np.ndarray]) -> tuple[np.ndarray, CachedPatches, CachedPatches]:
        """Return the arguments of `FoodNetwork.segment_patches` for `images`."""
        return np.stack(images), self.encode_siglip(images), self.encode_dino(images)

    def encode_mobilenet(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return MobileNet's features [images, features]."""
        encoder = MobileNet(MOBILENET.load_weights())
        return compile_batched(encoder, [encoder])(np.stack(images))

    def embed_images(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return SigLIP's embedding of each whole image."""
        pooling = RegionPooling(SIGLIP_IMAGES.load_weights("vision_model."))
        embed_patches = compile_batched(lambda patches: embed_whole_image(pooling, patches), [pooling])
        return embed_patches(self.encode_siglip(images))

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return SigLIP's embedding of each text, from the cache if the same `texts` were embedded before."""
        path = self._cache_directory / f"texts-{hashlib.sha1(repr(texts).encode()).hexdigest()}.npz"
        if not path.exists():
            save_atomically(path, features=embed_texts(texts))
        return np.load(path)["features"]

    def embed_foods(self, catalogue: Catalogue, *extra_classes: Sequence[str]) -> np.ndarray:
        """Return the text embedding of each food and then of each of `extra_classes`, minus the mean of the foods."""
        food_embeddings = embed_classes(catalogue.prompts, self.embed_texts)
        extra_embeddings = [embed_classes([phrases], self.embed_texts) for phrases in extra_classes]
        return np.concatenate([food_embeddings, *extra_embeddings]) - food_embeddings.mean(0)

    @cached_property
    def _run_siglip(self) -> Callable[[np.ndarray], np.ndarray]:
        encoder = ImageTower(SIGLIP_IMAGES.load_weights("vision_model."))
        return compile_batched(encoder, [encoder])

    @cached_property
    def _run_dino(self) -> Callable[[np.ndarray], np.ndarray]:
        encoder = Dino(DINO.load_weights())
        return compile_batched(encoder, [encoder])


def _encode_cached(
    images: Sequence[np.ndarray], directory: Path, encode: Callable[[np.ndarray], np.ndarray]
) -> CachedPatches:
    """Return the results of `encode` for `images`, and compute only those that `directory` lacks."""
    paths = [directory / f"{hashlib.sha1(image.tobytes()).hexdigest()}.npz" for image in images]
    missing = list({path: image for path, image in zip(paths, images, strict=True) if not path.exists()}.items())
    for start in track(range(0, len(missing), _CHUNK_SIZE), f"Encoding {len(missing):,} views", transient=True):
        chunk = dict(missing[start : start + _CHUNK_SIZE])
        for path, patches in zip(chunk, encode(np.stack(list(chunk.values()))), strict=True):
            save_atomically(path, features=patches.astype(np.float16))
    return CachedPatches(paths)
