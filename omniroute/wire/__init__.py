"""Wire formats as sans-IO codecs: bytes in, values out."""
