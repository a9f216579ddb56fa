"""The geometry of each picture. The templates turn it into SVG."""
