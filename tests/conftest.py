import os
import tempfile

# Neither the tests nor the processes that they start may read or fill the user's own cache.
_cache = tempfile.TemporaryDirectory(prefix="martdsl-cache-")
os.environ["MARTDSL_CACHE_DIR"] = _cache.name
