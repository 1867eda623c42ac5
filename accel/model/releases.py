"""The releases of JAX whose internals `accel` may use. On any other it keeps to the public API."""

import jax
import jaxlib

# Oldest first. Each release is named, since JAX and XLA change within a series too.
TESTED = ("0.10.2", "0.11.2", "0.12.2")

IS_TESTED = jax.__version__ in TESTED and jaxlib.__version__ in TESTED
# Whether XLA makes a kernel only of a loop over small arrays; see `accel.fast.pieces`.
LIMITS_KERNELS = IS_TESTED and TESTED.index(jaxlib.__version__) >= TESTED.index("0.12.2")
