"""Virtual landscapes and species whose truth is known, and a public example."""

from xsdm.datasets.landscape import virtual_landscape
from xsdm.datasets.public import bradypus
from xsdm.datasets.species import VirtualSpecies, virtual_community, virtual_effort, virtual_species

__all__ = [
    "VirtualSpecies",
    "bradypus",
    "virtual_community",
    "virtual_effort",
    "virtual_landscape",
    "virtual_species",
]
