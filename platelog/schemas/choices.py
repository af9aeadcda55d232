"""The values that both the settings and the command line accept. Importing them loads no pydantic."""

from typing import Literal

PLATE_CM_RANGE = (5, 60)
"""The minimum and maximum plate diameter."""

PortionMethod = Literal["fused", "direct", "reference", "reconstruction", "energy", "typical"]
"""The methods of portion size estimation."""

Classifier = Literal["svm", "forest", "network"]
"""The classifier types for the last stage of the bag-of-features recogniser."""
