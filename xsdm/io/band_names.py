"""What to call the bands of a file."""

import re
from collections.abc import Sequence

from xsdm.common.names import is_bioclim, short_name, standard_name

_BIOCLIM_NUMBERS = list(range(1, 20))


def band_names(stem: str, descriptions: Sequence[str | None]) -> list[str]:
    """The file's stem for a lone band; otherwise each band's own name, or else its number."""
    if len(descriptions) == 1:
        return [stem]
    own = [(text or "").strip() if descriptions.count(text) == 1 else "" for text in descriptions]
    is_published = short_name(f"{stem}_1") == "bio1"
    if is_published and len(own) == len(_BIOCLIM_NUMBERS):
        return _bioclim_names(own)
    # In a part of WorldClim's stack, a band's position does not say which variable it is.
    prefix = f"{stem}_band" if is_published else f"{stem}_"
    return [name or f"{prefix}{number}" for number, name in enumerate(own, 1)]


def _bioclim_names(own: list[str]) -> list[str]:
    """WorldClim's futures hold all 19, with band names such as ``wc2_12``, ``bio12`` or none."""
    endings = [re.fullmatch(r"(.*?)(\d+)", name) for name in own]
    numbers = [int(ending[2]) for ending in endings if ending]
    prefixes = {ending[1] for ending in endings if ending}
    if sorted(numbers) == _BIOCLIM_NUMBERS and len(prefixes) == 1:
        return [f"bio{number}" for number in numbers]
    return [
        str(standard_name(name)) if is_bioclim(name) else name or f"bio{number}"
        for number, name in enumerate(own, 1)
    ]
