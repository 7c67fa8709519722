"""From records to a cross-validated ``Model``."""
