"""URLs as they may be shown and stored."""

import re

# A user may hold `@`, and a password `/`, `@` and `?`. `::` chains one URL to another.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/:?]*:(?!:)[^?]*|[^/:?\[]*:(?!:|\d+[/?])[^@]*|[^/]*)@|\?.*")


def public(url: str) -> str:
    """A path or URL without its user, password and query."""
    return _CREDENTIALS.sub("", url) if "://" in url else url
