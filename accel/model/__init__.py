"""JAX's side of `refimpl.model`: how shared definitions become arrays, pytrees and settings."""

from accel.model import pytrees as pytrees
