import time

__version__ = "0.2.0"

IMPORTED_AT = time.time()
"""Source that changed later than this may differ from what this process runs."""
