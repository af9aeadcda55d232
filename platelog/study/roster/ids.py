"""Finds the participants whom an id in a sheet may mean, when it is not the name of a directory."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

Tokens = tuple[str, ...]

_EVERYONE = re.compile(r"\*|(all|any|every ?(one|body)?|each)( ?(participants?|subjects?|ids?))?|default", re.I)
_LIST_SEPARATOR = re.compile(r"[,;/&+|\n]|\band\b", re.IGNORECASE)
_NUMBER_RANGE = re.compile(r"(\D*)(\d{1,9}) ?(?:[-\u2013:]|\.{2,}|to|through) ?\1?(\d{1,9})", re.IGNORECASE)
_GENERIC_WORDS = {"participant", "subject", "subj", "sub", "id", "no"}
_DIGIT_HOMOGLYPHS = re.compile(r"(?<=\d)[oil]|(?<=.)[oil](?=\d)")


class IdIndex:
    """Looks ids up by their spelling, without comparing every pair."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._by_key: dict[Tokens, set[str]] = defaultdict(set)
        self._by_affix: dict[Tokens, set[str]] = defaultdict(set)
        self._tokens = {known_id: _tokenize_id(known_id) for known_id in ids}
        self._max_token_count = max(map(len, self._tokens.values()), default=0)
        for known_id, tokens in self._tokens.items():
            for key in _build_keys(known_id):
                self._by_key[key].add(known_id)
            for index in range(1, len(tokens)):
                self._by_affix[tokens[:index]].add(known_id)
                self._by_affix[tokens[index:]].add(known_id)

    def find_equivalent(self, text: str) -> set[str]:
        """Return the ids that differ from `text` only in case, punctuation, leading zeros or look-alike characters."""
        return {known_id for key in _build_keys(text) for known_id in self._by_key.get(key, ())}

    def find_related(self, text: str) -> set[str]:
        """Return the ids that `text` abbreviates (`01`), extends (`P01b`), lists, spans (`P01-P05`) or calls `all`."""
        if _EVERYONE.fullmatch(text):
            return set(self._tokens)
        related: set[str] = set()
        for part in split_ids(text):
            tokens = _tokenize_id(part)
            related |= self._by_affix.get(tokens, set()) | self._find_in_range(part)
            for start in range(len(tokens)):
                for length in range(1, self._max_token_count + 1):
                    related |= self._by_key.get(tokens[start : start + length], set())
        return related

    def _find_in_range(self, text: str) -> set[str]:
        """Return the ids in the range `text`, such as `P01-P05`, or none if it is not a range."""
        match = _NUMBER_RANGE.fullmatch(text)
        if not match:
            return set()
        prefix = _tokenize_id(match[1])
        first, last = int(match[2]), int(match[3])
        # Ids with two numbers are left out, because beside `1-05`, `1-07` is a site and a number, not a range.
        return {
            known_id
            for known_id, tokens in self._tokens.items()
            if tokens
            and tokens[-1].isdecimal()
            and first <= int(tokens[-1]) <= last
            and not any(map(str.isdecimal, tokens[:-1]))
            and prefix in ((), tokens[:-1])
        }


def split_ids(text: str) -> list[str]:
    """Return the ids that the cell `text` lists."""
    return [part.strip() for part in _LIST_SEPARATOR.split(text) if part.strip()]


def format_ids(ids: Collection[str], max_count: int = 20) -> str:
    """Return the first `max_count` of `ids`, for a message."""
    return ", ".join(map(repr, sorted(ids)[:max_count])) + (", ..." if len(ids) > max_count else "")


@lru_cache(maxsize=4096)
def _normalize_id(text: str) -> str:
    """Return `text` in lower case and ASCII digits, without accents and a spreadsheet's decimal zeros."""
    characters = (char for char in unicodedata.normalize("NFKD", text).casefold() if not unicodedata.combining(char))
    return re.sub(r"(?<=\d)[.,]0+$", "", "".join(str(unicodedata.decimal(char, char)) for char in characters))


def _tokenize_id(text: str) -> Tokens:
    """Return the words and numbers in `text`, without leading zeros and generic words."""
    tokens = re.findall(r"\d+|[^\W\d_]+", _normalize_id(text))
    return tuple(token.lstrip("0") or "0" for token in tokens if token not in _GENERIC_WORDS)


def _build_keys(text: str) -> set[Tokens]:
    """Return the keys of `text`; two ids that share one are equivalent."""
    joined = "".join(filter(str.isalnum, _normalize_id(text)))
    with_digits = _DIGIT_HOMOGLYPHS.sub(lambda match: "0" if match[0] == "o" else "1", joined)
    return {_tokenize_id(text), ("joined", joined.lstrip("0")), ("joined", with_digits.lstrip("0"))} - {()}
