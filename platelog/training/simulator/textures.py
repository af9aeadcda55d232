"""Textures cut from food photos, and their mapping onto solids."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from platelog.cameras.decoding import BadImageError, check_size, decode_image
from platelog.errors import PlatelogError
from platelog.training.simulator.surface import Surface, blend_colors, generate_noise, sample_layer

_TEXTURE_SIDE = 128  # About one pixel for each cell that a texture covers.
_CENTER_CROP_FRACTION = 0.45  # Of a photo's short side. A larger crop often includes the plate.


@dataclass(frozen=True)
class Texture:
    """An RGB image that shows only food."""

    name: str
    pixels: np.ndarray


def read_textures(directory: Path | str) -> list[Texture]:
    """Return the centre crop of each photo in `directory`, sorted by file name. Other files are skipped."""
    textures = []
    for path in sorted(filter(Path.is_file, Path(directory).glob("*"))):
        try:
            check_size(path.stat().st_size)
            photo = decode_image(path.read_bytes(), round(_TEXTURE_SIDE / _CENTER_CROP_FRACTION))
        except (BadImageError, OSError):
            continue
        x, y = photo.width / 2, photo.height / 2
        half_side = _CENTER_CROP_FRACTION * min(photo.size) / 2
        box = (x - half_side, y - half_side, x + half_side, y + half_side)
        textures.append(Texture(path.stem, np.asarray(photo.resize((_TEXTURE_SIDE, _TEXTURE_SIDE), box=box))))
    if not textures:
        raise PlatelogError(f"{directory} holds no photo that can be decoded. Textures need at least one.")
    return textures


def generate_mottled_texture(rng: Generator) -> Texture:
    """Return a texture of blotches in warm colours, for use when there are no photos."""
    shape = (_TEXTURE_SIDE, _TEXTURE_SIDE)
    dark, pale = rng.uniform([(90, 40, 10), (200, 140, 50)], [(190, 130, 60), (255, 235, 170)])
    paleness = 0.5 + 0.3 * generate_noise(rng, shape, rng.uniform(6, 24)) + 0.15 * generate_noise(rng, shape, 2)
    return Texture("mound", blend_colors(dark, pale, paleness).astype(np.uint8))


class TextureSampler:
    """A texture scaled to a random physical size for the cells of `surface`, and repeated by reflection."""

    def __init__(self, texture: Texture, surface: Surface) -> None:
        self._rng = surface.rng
        self._cell_cm = surface.cell_cm
        height, width = texture.pixels.shape[:2]
        scale = self._rng.uniform(8, 14) / self._cell_cm / max(height, width)
        size = max(2, round(width * scale)), max(2, round(height * scale))
        self._pixels = cv2.resize(texture.pixels, size, interpolation=cv2.INTER_AREA).astype(np.float32)
        # A dim photo is brightened, because lighting shades it a second time, which would hide the relief.
        self._pixels *= max(1, 190 / max(float(np.percentile(self._pixels[::4, ::4], 90)), 95))

    def sample_colors(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Return the colours at `u` and `v`, in cm from a point of the texture that is sampled anew on each call."""
        x, y = (self._rng.uniform(0.3, 0.7, 2) * self._pixels.shape[1::-1]).tolist()
        cells = np.dstack([u / self._cell_cm + x, v / self._cell_cm + y]).astype(np.float32)
        return sample_layer(self._pixels, cells, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)
