"""Embeds text with SigLIP's text tower, which only training and compiling a study's foods need."""

from collections.abc import Callable, Sequence

import numpy as np
from tokenizers import Tokenizer

from platelog.models.pretrained import SIGLIP
from platelog.models.siglip import TextTower

_TOKEN_COUNT = 64
_BATCH_SIZE = 32
_TOKEN_TABLE_KEY = "embeddings.token_embedding.weight"


def embed_texts(texts: Sequence[str]) -> np.ndarray:
    """Return unit embeddings [texts, 768] in the space of the image tower's pooled output."""
    tokenizer = Tokenizer.from_file(str(SIGLIP.fetch_file("tokenizer.json")))
    # SigLIP 2 was trained on lower-case text, padded to a fixed length.
    token_ids = np.array([tokenizer.encode(text.lower()).ids[:_TOKEN_COUNT] for text in texts])
    used_ids, table_rows = np.unique(token_ids, return_inverse=True)
    weights = SIGLIP.load_weights("text_model.", rows={_TOKEN_TABLE_KEY: used_ids.tolist()})
    token_table = weights.pop(_TOKEN_TABLE_KEY)
    tower = TextTower(weights)
    batches = (table_rows[start : start + _BATCH_SIZE] for start in range(0, len(table_rows), _BATCH_SIZE))
    return np.concatenate([tower(token_table[batch]) for batch in batches])


def embed_classes(
    class_phrases: Sequence[Sequence[str]], embed: Callable[[Sequence[str]], np.ndarray] = embed_texts
) -> np.ndarray:
    """Return [classes, 768]: for each class, the normalised mean embedding of "a photo of" each of its phrases."""
    embeddings = embed([f"a photo of {phrase}." for phrases in class_phrases for phrase in phrases])
    by_class = np.split(embeddings, np.cumsum([len(phrases) for phrases in class_phrases])[:-1])
    return np.stack([rows.mean(0) / np.linalg.norm(rows.mean(0)) for rows in by_class])
