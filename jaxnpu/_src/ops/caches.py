"""The operators that write to caches and read from them. They are defined in `caching/`."""

from jaxnpu._src.ops.caching.gather import gather_pa_kv_cache
from jaxnpu._src.ops.caching.latent import kv_rmsnorm_rope_cache
from jaxnpu._src.ops.caching.scatter import reshape_and_cache, scatter_pa_kv_cache
from jaxnpu._src.ops.caching.scatter_nd import scatter_nd_update, scatter_nd_update_

__all__ = [
    "gather_pa_kv_cache",
    "kv_rmsnorm_rope_cache",
    "reshape_and_cache",
    "scatter_nd_update",
    "scatter_nd_update_",
    "scatter_pa_kv_cache",
]
