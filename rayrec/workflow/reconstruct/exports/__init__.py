"""Further formats, made from the published outputs."""
