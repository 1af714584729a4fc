"""Class maps of large rasters."""
