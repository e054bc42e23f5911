"""Events from zero-suppressed files, which have a row or a vector element for each hit."""
