from . import screening as screening
