"""Feeling of knowing: OP-SFT, KΔ-FT and FGPO. See docs/fok.md."""
