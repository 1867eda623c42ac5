"""The mirror of `refimpl.beliefs`. Each module adds its forms to `accel.gaussian`'s functions."""

from accel.beliefs import compact as compact
from accel.beliefs import grouped as grouped
from accel.beliefs import square_root as square_root
