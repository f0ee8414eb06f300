"""cbank is a program. This package holds only an example to try it on: `python -m cbank.example`."""
