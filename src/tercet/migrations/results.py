"""What a stored `result.json` of format 1 says in another way."""

from collections.abc import Mapping


def source_digest(fingerprints: Mapping[str, str], has_users_classes: bool) -> str | None:
    """Of the user's source. Format 1 has only "code", a digest of that and of Tercet's own together."""
    return fingerprints.get("source") or (fingerprints.get("code") if has_users_classes else None)
