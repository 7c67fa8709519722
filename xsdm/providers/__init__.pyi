from .chelsa_layers import chelsa as chelsa
from .gbif_records import gbif as gbif
from .natural_earth import countries as countries
from .worldclim_layers import worldclim as worldclim
