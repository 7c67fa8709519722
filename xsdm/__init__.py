"""Species distribution modelling, native to xarray. Importing this registers ``.sdm``."""

import lazy_loader
import rioxarray  # noqa: F401 - results should have `.rio`, as users expect

from xsdm import accessor  # noqa: F401
from xsdm.common.version import __version__  # noqa: F401

# Names load on first use, so that importing xsdm costs nothing beyond xarray.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
