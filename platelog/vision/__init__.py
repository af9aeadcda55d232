"""From an image to its food items: dish detection, cropping, segmentation, classification and amounts."""
