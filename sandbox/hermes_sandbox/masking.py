"""Hides the values of granted variables in text that is to be shown or logged."""

from collections.abc import Iterable

MASK = "***"
_SHORTEST_SECRET = 4  # masking "1" would garble everything and hide nothing


def maskable(secrets: Iterable[str]) -> list[str]:
    """Longest first, in case one holds another. Each also as `repr` shows it, which is how exceptions quote it."""
    spellings = {form for secret in secrets for form in (secret, secret.strip(), repr(secret)[1:-1])}
    return sorted((form for form in spellings if len(form) >= _SHORTEST_SECRET), key=len, reverse=True)


def mask(text: str, secrets: Iterable[str]) -> str:
    for secret in maskable(secrets):
        text = text.replace(secret, MASK)
    return text
