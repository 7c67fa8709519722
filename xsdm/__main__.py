"""``python -m xsdm``."""

from xsdm.cli import program

if __name__ == "__main__":
    raise SystemExit(program())
