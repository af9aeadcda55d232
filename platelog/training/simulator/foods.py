"""Procedural models of foods.

A recipe is a function that draws one portion, of about `radius` cm, in the middle of the empty surface `patch`.
Its numbers are lengths in cm and RGB colours, chosen by eye.
"""

from collections.abc import Callable, Iterator

import cv2
import numpy as np

from platelog.training.simulator.surface import Region, Surface, blend_colors, compute_dome

Recipe = Callable[[Surface, float], None]

_GOLDEN_ANGLE = 2.4  # Radians.


def get_food_region(patch: Surface, radius: float) -> Region:
    """Return a randomly rotated region in the middle of `patch` that holds a food of `radius` cm."""
    return patch.get_region(0, 0, radius + 2, patch.rng.uniform(0, 2 * np.pi))


def iter_piece_regions(
    patch: Surface, radius: float, spacing: float, piece_radius: float
) -> Iterator[tuple[Region, float]]:
    """Yield randomly rotated regions about `spacing` cm apart, on a Fermat spiral that fills a disc of `radius` cm.

    Each comes with its centrality: 1 at the centre of the disc and 0 at its edge.
    """
    rng = patch.rng
    count = max(2, round(np.pi * (radius / spacing) ** 2))
    rotation = rng.uniform(0, 2 * np.pi)
    for index in range(count):
        distance = np.sqrt((index + 0.4) / count)
        jitter = complex(*rng.normal(0, spacing / 7, 2))
        position = radius * distance * np.exp(1j * (_GOLDEN_ANGLE * index + rotation)) + jitter
        region = patch.get_region(position.real, position.imag, piece_radius, rng.uniform(0, 2 * np.pi))
        yield region, float(1 - distance**2)


def _add_herbs(patch: Surface, radius: float, spacing: float, leaf_size: float) -> None:
    for region, _ in iter_piece_regions(patch, radius, spacing, leaf_size + 0.2):
        leaf = region.compute_distance(leaf_size, leaf_size * 0.6, 1.5)
        base = patch.height[region.window]
        color = blend_colors((45, 110, 35), (110, 165, 65), 0.3 + 0.3 * np.cos(9 * (region.u - np.abs(region.v))))
        region.add_solid((leaf < 1) & (base > 0), base.max() + 0.2 * leaf_size * compute_dome(leaf), color)


def _rasterize_strands(patch: Surface, curves: np.ndarray, width: float) -> np.ndarray:
    """Return a relief from 0 to 1 of round strands, `width` cm wide, with later ones on top.

    `curves` is [strands, points] of complex coordinates in cm.
    """
    # Supersampled, because a strand is only about two cells wide.
    relief = np.zeros([2 * side for side in patch.height.shape], np.uint8)
    cells = np.stack([curves.real - patch.xs[0], curves.imag - patch.ys[0]], -1) / patch.cell_cm
    for index, curve in enumerate((cells * 2).astype(np.int32)):
        top = 130 + 125 * index / len(curves)
        for width_factor, height_factor in ((1.5, 0.3), (0.8, 1)):
            thickness = max(1, round(2 * width * width_factor / patch.cell_cm) - 1)
            cv2.polylines(relief, [curve], False, (top * height_factor,), thickness)
    return cv2.resize(relief, patch.height.shape[::-1], interpolation=cv2.INTER_AREA).astype(np.float32) / 255


def _draw_pizza(patch: Surface, radius: float) -> None:
    region = get_food_region(patch, radius)
    distance = region.compute_distance(1, 1) + 0.08 * region.generate_noise(2)
    crust = compute_dome((distance - radius + 1) / 1.0)
    browning = 0.3 * crust + 0.22 * region.generate_noise(1.1) + 0.08 * region.generate_noise(0.2)
    region.add_solid(crust > 0, 0.3 + 1.2 * crust, blend_colors((232, 184, 112), (150, 82, 34), browning), 0.1)
    blisters = region.generate_noise(0.6)
    cheese = blend_colors((250, 220, 135), (205, 120, 40), 0.35 * blisters + 0.1 * region.generate_noise(0.2))
    sauce = 1.2 * region.generate_noise(0.9) - 0.9 + 3 * np.maximum(distance - radius + 3, 0)
    region.add_solid(distance < radius - 1, 0.9 + 0.04 * blisters, blend_colors(cheese, (196, 58, 26), sauce), 0.5)
    for piece, _ in iter_piece_regions(patch, radius - 2.8, 3.7, 1.6):
        disc = piece.compute_distance(1.4, 1.4)
        meat = blend_colors((178, 46, 30), (222, 120, 80), piece.generate_noise(0.18) - 0.6)
        piece.add_solid(disc < 1, 1.05 + 0.15 * disc**2, blend_colors(meat, (125, 30, 20), 4 * disc - 3.2), 0.6)
    _add_herbs(patch, radius - 3, 5.5, 0.8)
    cuts = np.abs(np.sin(4 * np.arctan2(region.v, region.u))) * distance < 0.3
    patch.height[region.window][cuts] *= 0.65


def _draw_fried_egg(patch: Surface, radius: float) -> None:
    region = get_food_region(patch, radius)
    for offset in (-0.42 * radius, 0.42 * radius) if radius > 6 else (0,):
        distance = np.hypot(region.u - offset, region.v)
        white = (
            distance / min(0.95 * radius, 5) + 0.07 * region.generate_noise(2.2) + 0.012 * region.generate_noise(0.3)
        )
        color = blend_colors((253, 250, 240), (190, 125, 50), 7 * white - 6.1 + 0.25 * region.generate_noise(0.35))
        height = 0.2 + 0.55 * compute_dome(white) ** 3 + 0.03 * region.generate_noise(0.8)
        region.add_solid(white < 1, height, color, 0.5)
        yolk_color = blend_colors((255, 186, 20), (250, 150, 10), distance - 0.8)
        region.add_solid(distance < 1.8, 0.75 + 0.8 * compute_dome(distance / 1.8) ** 1.5, yolk_color, 0.9)


def _draw_rice(patch: Surface, radius: float) -> None:
    rng = patch.rng
    region = patch.get_region(0, 0, np.inf)
    count = round(30 * radius**2)
    centers = radius * np.sqrt(rng.random(count)) * np.exp(2j * np.pi * rng.random(count))
    endpoints = centers[:, None] + np.exp(2j * np.pi * rng.random((count, 1))) * [-0.28, 0.28]
    grains = _rasterize_strands(patch, endpoints, 0.22)
    distance = region.compute_distance(radius, radius) + 0.05 * region.generate_noise(1.5)
    height = rng.uniform(0.4, 0.6) * min(radius, 7) * compute_dome(distance) ** 2 + 0.14 * grains
    mask = (distance < 0.9) | (distance < 1.03) & (grains > 0.3)
    region.add_solid(mask, height, blend_colors((234, 226, 206), (255, 253, 244), 1.5 * grains))


def _draw_spaghetti(patch: Surface, radius: float) -> None:
    rng = patch.rng
    region = patch.get_region(0, 0, np.inf)
    count = round(3.5 * radius**2)
    centers = radius * rng.uniform(0.1, 0.65, (count, 1)) * np.exp(2j * np.pi * rng.random((count, 1)))
    arcs = np.exp(1j * (rng.uniform(0, 7, (count, 1)) + np.linspace(0, 3.6, 24)))
    curves = centers + (radius - np.abs(centers)) * rng.uniform(0.6, 1, (count, 1)) * arcs
    strands = _rasterize_strands(patch, curves, 0.26)
    distance = region.compute_distance(radius, radius)
    mound = rng.uniform(0.33, 0.45) * min(radius, 7.5) * compute_dome(distance) ** 2
    pasta = blend_colors((200, 130, 45), (250, 214, 125), 1.4 * strands)
    pasta = blend_colors(pasta, (215, 85, 30), 1.3 - 2 * distance)
    region.add_solid((distance < 0.8) | (strands > 0.2), mound + 0.3 * strands, pasta, 0.4)
    pool = distance / 0.5 + 0.14 * region.generate_noise(1)
    lumps = region.generate_noise(0.45)
    sauce = blend_colors((150, 30, 16), (212, 62, 28), 0.5 + 0.3 * lumps)
    sauce = blend_colors(sauce, (250, 235, 195), 3 * region.generate_noise(0.15) - 4 - 3 * pool)
    region.add_solid(pool < 1, mound + 0.2 + 0.5 * compute_dome(pool) + 0.08 * lumps, sauce, 0.7)
    _add_herbs(patch, 1, 1.2, 1.1)


def _draw_peas(patch: Surface, radius: float) -> None:
    for layer_radius, layer_height in ((radius * 0.9, 0), (radius * 0.65, 0.6)):
        for region, centrality in iter_piece_regions(patch, layer_radius, 0.85, 0.5):
            pea = region.compute_distance(0.48, 0.44)
            color = blend_colors((78, 140, 36), (140, 190, 62), patch.rng.random())
            region.add_solid(pea < 1, layer_height * (1 + centrality) + 0.4 + 0.45 * compute_dome(pea), color, 0.5)


def _draw_broccoli(patch: Surface, radius: float) -> None:
    lobes = np.array([-0.6, 0.1 + 1.2j, 0.1 - 1.2j, -1 + 0.9j, -1 - 0.9j, 0.3], np.complex64)
    for region, centrality in iter_piece_regions(patch, radius - 1.2, 3, 3.8):
        stalk = region.v / (0.45 + 0.06 * (3.4 - region.u) ** 2)
        stalk_mask = (np.abs(stalk) < 1) & (np.abs(region.u - 1.9) < 1.5)
        region.add_solid(stalk_mask, 0.6 + centrality + 0.6 * compute_dome(stalk), (150, 190, 90))
        crown = np.abs((region.u + 1j * region.v)[..., None] - lobes).min(-1)
        buds = region.generate_noise(0.16)
        crown += 0.06 * buds
        color = blend_colors((26, 72, 26), (98, 152, 58), 0.75 - 0.45 * crown + 0.25 * buds)
        height = 0.6 + 1.2 * centrality + 0.9 * compute_dome(crown) + compute_dome(region.compute_distance(2.4, 2.4))
        region.add_solid(crown < 1, height, color, 0.05)


def _draw_carrots(patch: Surface, radius: float) -> None:
    rng = patch.rng
    for region, centrality in iter_piece_regions(patch, radius - 0.9, 1.6, 1.5):
        size = rng.uniform(1.05, 1.4)
        disc = region.compute_distance(size, size)
        core = np.exp(-(((disc - 0.45) / 0.12) ** 2)) * 0.6 + 0.3 * (disc < 0.45) + 0.1 * region.generate_noise(0.2)
        height = 0.5 + (0.3 + centrality) * rng.uniform(0.2, 1.4) + 0.22 * region.u + 0.2 * compute_dome(disc, 10)
        region.add_solid(disc < 1, height, blend_colors((242, 116, 22), (253, 168, 62), core), 0.35)


def _draw_fries(patch: Surface, radius: float) -> None:
    rng = patch.rng
    for region, centrality in iter_piece_regions(patch, radius - 1.8, 1.1, 4):
        half_length = rng.uniform(2.4, 3.9)
        fry = region.compute_distance(half_length, 0.46, 6)
        level = rng.uniform(0, 0.6 + 1.6 * centrality)
        browning = 0.6 * (region.u / half_length) ** 4 + 0.1 * region.generate_noise(0.5) + rng.uniform(0, 0.3)
        height = 0.5 + level * (1 + 0.1 * region.u) + 0.3 * compute_dome(fry, 6)
        region.add_solid(fry < 1, height, blend_colors((252, 212, 105), (205, 132, 42), browning), 0.2)


def _make_grilled_recipe(pale_color: tuple[int, ...], seared_color: tuple[int, ...], taper: float) -> Recipe:
    """Return the recipe of a cut of meat whose width changes by the fraction `taper` towards each end."""

    def draw_meat(patch: Surface, radius: float) -> None:
        region = get_food_region(patch, radius)
        u, v = region.u, region.v
        half_length = min(1.15 * radius, 7.5)
        across = (v + 0.025 * u**2 - 0.4) / (0.62 * half_length * (1 - taper * np.tanh(u / half_length)))
        distance = np.hypot(u / half_length, across) + 0.04 * region.generate_noise(2.2)
        fibers = region.generate_noise(0.2)
        stripes = (np.cos(3.1 * (u + 0.7 * v)) - 0.45 + 0.13 * region.generate_noise(0.4)).clip(0)
        grill_marks = stripes * compute_dome(distance, 6)
        searing = 0.6 - 0.3 * distance**4 + 0.2 * region.generate_noise(1.1) + 0.12 * fibers
        color = blend_colors(pale_color, seared_color, searing)
        color = blend_colors(color, (48, 24, 14), 2 * grill_marks + (region.generate_noise(0.12) > 2))
        height = patch.rng.uniform(1.7, 2.5) * compute_dome(distance, 7) - 0.15 * grill_marks
        region.add_solid(distance < 1, height + 0.015 * fibers + 0.05 * region.generate_noise(0.9), color, 0.45)
        _add_herbs(patch, 0.4 * half_length, 1.6, 0.28)

    return draw_meat


def _draw_salmon(patch: Surface, radius: float) -> None:
    region = get_food_region(patch, radius)
    half_length = min(1.1 * radius, 7)
    distance = region.compute_distance(half_length, 0.47 * half_length, 5) + 0.02 * region.generate_noise(1.5)
    fat = np.cos(3.6 * (region.u + 0.8 * np.hypot(region.v - 0.5, 0.4)) + 0.25 * region.generate_noise(1.2)) ** 10
    browning = 0.2 + 0.2 * region.generate_noise(1.3) + 0.1 * region.generate_noise(0.2)
    flesh = blend_colors((246, 132, 84), (200, 92, 42), browning)
    height = (patch.rng.uniform(1.9, 2.5) + 0.1 * region.v) * compute_dome(distance, 8) - 0.04 * fat
    region.add_solid(distance < 1, height, blend_colors(flesh, (255, 208, 175), 0.65 * fat), 0.45)
    _add_herbs(patch, 0.3 * half_length, 1.3, 0.3)


def _draw_sausages(patch: Surface, radius: float) -> None:
    region = get_food_region(patch, radius)
    count = 3 if radius > 5.5 else 2
    half_length = min(0.8 * radius, 4.8)
    for row in np.arange(count, dtype=np.float32) - (count - 1) / 2:
        along = region.u + patch.rng.uniform(-0.5, 0.5)
        across = region.v - 2.45 * row + 0.04 * along**2 - 0.4
        distance = np.hypot(np.maximum(np.abs(along) - half_length, 0), across) / 1.15
        browning = 0.7 - 0.6 * distance + 0.16 * region.generate_noise(1) + 0.08 * region.generate_noise(0.2)
        grill_marks = 2.5 * (np.cos(3.6 * (along + 0.6 * region.v)) - 0.7) * compute_dome(distance * 1.3)
        color = blend_colors(blend_colors((190, 105, 58), (98, 40, 22), browning), (55, 24, 14), grill_marks)
        region.add_solid(distance < 1, 0.8 + 1.15 * compute_dome(distance), color, 0.7)


def _draw_toast(patch: Surface, radius: float) -> None:
    region = get_food_region(patch, radius)
    half_length = min(0.85 * radius, 5.2)
    for layer, offset in enumerate((-1.3, 1.3) if radius > 7 else (0,)):
        u, v = (region.u - offset) / half_length, (region.v - offset) / half_length
        body = ((u / 0.86) ** 8 + v**8) ** (1 / 8)
        crown = (np.abs(u) ** 3 + np.abs(2.1 * v + 1.25) ** 3) ** (1 / 3)
        distance = np.minimum(body, crown)
        pores = region.generate_noise(0.2)
        browning = 0.8 - 0.6 * (u**2 + v**2) + 0.13 * region.generate_noise(1.4) + 0.15 * pores
        crumb = blend_colors((242, 212, 152), (186, 118, 50), browning)
        height = 1.2 * layer + 0.6 + 0.7 * compute_dome(distance, 24) + 0.025 * pores
        region.add_solid(distance < 1, height, blend_colors(crumb, (140, 80, 34), 14 * distance - 12.4), 0.03)


def _draw_pancakes(patch: Surface, radius: float) -> None:
    region = get_food_region(patch, radius)
    size = min(0.9 * radius, 6.6)
    count = int(patch.rng.integers(3, 5))
    for layer in range(count):
        x, y = patch.rng.uniform(-0.35, 0.35, 2).tolist()
        distance = np.hypot(region.u - x, region.v - y) / (size - 0.3 * layer) + 0.012 * region.generate_noise(2)
        browning = np.minimum(7 - 7.3 * distance, 0.8) + 0.12 * region.generate_noise(0.4)
        color = blend_colors((246, 214, 148), (196, 122, 48), browning)
        region.add_solid(distance < 1, 0.8 * layer + 0.2 + 0.6 * compute_dome(distance, 14), color, 0.1)
    syrup = region.compute_distance(0.5 * size, 0.45 * size) + 0.18 * region.generate_noise(1.8)
    syrup_height = patch.height[region.window] + 0.1 * compute_dome(syrup, 6)
    region.add_solid(syrup < 1, syrup_height, blend_colors((190, 104, 24), (150, 70, 14), syrup), 1)
    butter = region.compute_distance(1.1, 1, 8)
    region.add_solid(butter < 1, 0.8 * count + 0.3 + 0.3 * compute_dome(butter, 10), (255, 234, 150), 0.5)


def _draw_orange_slices(patch: Surface, radius: float) -> None:
    for layer, (region, _) in enumerate(iter_piece_regions(patch, max(radius - 2.4, 2), 3.2, 3.2)):
        distance = region.compute_distance(3, 3)
        bearing = np.arctan2(region.v, region.u)
        paleness = 0.45 + 0.2 * region.generate_noise(0.2) + 0.12 * np.sin(55 * bearing)
        pulp = blend_colors((250, 140, 14), (255, 184, 48), paleness)
        membranes = 0.85 - 5 * np.abs(np.sin(5 * bearing)) * distance
        pith = np.maximum(np.maximum(membranes, 1.6 - 12 * distance), 20 * distance - 16)
        color = blend_colors(blend_colors(pulp, (255, 236, 190), pith), (246, 134, 14), 30 * distance - 27)
        height = 0.9 + 0.25 * (layer % 4) + 0.13 * region.u + 0.15 * compute_dome(distance, 20)
        region.add_solid(distance < 1, height, color, 0.5)


def _draw_strawberries(patch: Surface, radius: float) -> None:
    for region, centrality in iter_piece_regions(patch, radius - 1.1, 2.9, 2.8):
        u, v = region.u, region.v
        distance = np.hypot(u / 1.9, v / (1.35 - 0.25 * u.clip(-2, 2)))
        seeds = (np.cos(9 * (u + v)) + np.cos(9 * (u - v)) - 1.2).clip(0)
        color = blend_colors(blend_colors((196, 18, 30), (232, 58, 42), 0.3 - 0.3 * u), (240, 200, 100), 1.1 * seeds)
        region.add_solid(distance < 1, 0.8 + 0.6 * centrality + 1.4 * compute_dome(distance) - 0.05 * seeds, color, 0.7)
        leaves = np.hypot(1.3 * (u + 1.65), v) / (0.85 + 0.35 * np.cos(7 * np.arctan2(v, u + 1.65)))
        leaf_height = np.maximum(patch.height[region.window], 1) + 0.12
        region.add_solid(leaves < 1, leaf_height, blend_colors((110, 160, 60), (45, 105, 35), leaves))


def _draw_salad(patch: Surface, radius: float) -> None:
    rng = patch.rng
    for region, centrality in iter_piece_regions(patch, radius - 1.6, 1.7, 3):
        ruffles = region.generate_noise(0.7)
        leaf = region.compute_distance(2.6, 1.7) + 0.1 * ruffles
        veins = np.exp(-16 * region.v**2) + 0.35 * np.cos(3 * (region.u - np.abs(region.v))) ** 8
        green = blend_colors((48, 118, 34), (168, 206, 80), rng.random() + 0.3 - 0.5 * leaf)
        level = 0.6 + (0.6 + 2 * centrality) * rng.uniform(0.4, 1)
        height = level + 0.2 * region.u + (0.35 + 0.18 * ruffles) * leaf**2
        region.add_solid(leaf < 1, height, blend_colors(green, (214, 232, 160), 0.7 * veins), 0.35)
    for region, _ in iter_piece_regions(patch, radius - 2, 4.2, 1.2):
        tomato = region.compute_distance(1.1, 1)
        height = np.median(patch.height[region.window]) + 0.9 * compute_dome(tomato)
        region.add_solid(tomato < 1, height, (220, 44, 28), 0.9)


def _draw_tomato_soup(patch: Surface, radius: float) -> None:
    region = get_food_region(patch, radius)
    distance = region.compute_distance(1, 1)
    phase = 4.5 * distance + np.arctan2(region.v, region.u) + 0.5 * region.generate_noise(1.2)
    cream = np.cos(phase) - 0.4 - (distance / 4) ** 4
    paleness = 0.5 + 0.15 * region.generate_noise(1.5) + 0.15 * region.generate_noise(0.15)
    color = blend_colors(blend_colors((200, 56, 26), (226, 92, 36), paleness), (252, 228, 196), 1.6 * cream)
    region.add_solid(distance < radius + 2, 0.05 + 0.008 * region.generate_noise(0.6), color, 0.5)
    _add_herbs(patch, 0.9, 1.2, 1)


# The keys are names in the food catalogue.
RECIPES: dict[str, Recipe] = {
    "broccoli": _draw_broccoli,
    "chicken breast": _make_grilled_recipe((240, 206, 156), (200, 134, 62), taper=0.45),
    "cooked carrots": _draw_carrots,
    "french fries": _draw_fries,
    "fried egg": _draw_fried_egg,
    "garden salad": _draw_salad,
    "green peas": _draw_peas,
    "grilled salmon": _draw_salmon,
    "orange slices": _draw_orange_slices,
    "pancakes": _draw_pancakes,
    "pasta with tomato sauce": _draw_spaghetti,
    "pepperoni pizza": _draw_pizza,
    "sausage": _draw_sausages,
    "steak": _make_grilled_recipe((150, 88, 56), (88, 44, 28), taper=0.15),
    "strawberries": _draw_strawberries,
    "toast": _draw_toast,
    "tomato soup": _draw_tomato_soup,
    "white rice": _draw_rice,
}
BOWL_FOODS = ("tomato soup", "garden salad", "strawberries", "white rice", "green peas", "broccoli")
PLATE_FOODS = tuple(name for name in RECIPES if name != "tomato soup")
# By the number of foods on a plate: each food's offset from its centre and each food's radius, over the plate's radius.
ARRANGEMENTS = {1: (0, 0.8), 2: (0.41, 0.5), 3: (0.46, 0.44), 4: (0.51, 0.39)}
