"""Camera card layouts, capture times and image decoding."""
