"""The functions behind ``.sdm``. ``_calls.pyi`` lists them, and each loads on first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("xsdm", __file__)
