"""Programs write one name in different ways, and a query must still match its cases."""

import re
import unicodedata

from kleor_dist.schema.forms import WHOLE_NUMBER

_WHOLE_WITH_POINT = re.compile(rf"{WHOLE_NUMBER}\.0+")


def class_spelling(name: str) -> str:
    """In one Unicode form, and 3 for 3.0."""
    name = unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")
    return name.partition(".")[0] if _WHOLE_WITH_POINT.fullmatch(name) else name


def category_spelling(name: str) -> str:
    """The same, and True for TRUE."""
    name = class_spelling(name)
    return name.capitalize() if name.lower() in ("true", "false") else name
