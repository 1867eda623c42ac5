"""accel is right on any release of JAX and on several devices, and quick on the tested releases."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import accel
from accel.fast import kernel, loops
from accel.model import releases
from tests.support import close

MODEL = """
import jax, numpy as np, pytest
import accel, refimpl
from refimpl import EKF, GLM, Bernoulli, ConditionalMomentsFilter, Gaussian, RandomWalk

random = np.random.default_rng(0)
y, inputs = 1.0 * random.integers(0, 2, (4, 9)), random.standard_normal((4, 9, 2))
model = GLM(Bernoulli(), Gaussian(np.zeros(2), 1.0), RandomWalk(0.1))
reference = ConditionalMomentsFilter(model, EKF())
means = np.array([reference.filter(*series).posterior.mean for series in zip(y, inputs)])

def run(y, inputs):
    return accel.conditional_moments_filter(model, EKF(), y, inputs, evidence=False)
"""

LATER_RELEASE = """
import builtins, jax
jax.__version__ = "0.99.0"
INTERNAL = ("_src", "core", "experimental", "extend", "interpreters")
for part in INTERNAL[1:]:
    vars(jax).pop(part, None)

def import_as_later(name, scope=None, *rest, usual=builtins.__import__, **options):
    if scope and scope.get("__name__", "").startswith("accel"):
        assert not name.startswith(tuple(f"jax.{part}" for part in INTERNAL)), name
    return usual(name, scope, *rest, **options)

builtins.__import__ = import_as_later
"""

EVERY_ROUTE = """
np.testing.assert_allclose(run(y[0], inputs[0]).posterior.mean, means[0], rtol=1e-9)
with pytest.raises(refimpl.InputError, match="row 0"):
    run(y[0] + 2, inputs[0])

batch = jax.vmap(run)(y + 2 * np.eye(4, 1), inputs)
assert batch.ok.tolist() == [False, True, True, True]
np.testing.assert_allclose(batch.posterior.mean[1:], means[1:], rtol=1e-9)
assert "xla_cpu_small_call" not in jax.jit(lambda: run(y[0], inputs[0])).lower().as_text()

def mean(gain):  # only the model's function shows that the call is being differentiated
    seen = refimpl.StateSpaceModel([0.0], 1.0, lambda z: z, 0.0, lambda z: gain * z, lambda z: 1.0)
    return accel.conditional_moments_filter(seen, EKF(), [1.0]).posterior.mean[0]

assert jax.grad(mean)(2.0) == pytest.approx(-3 / 25)  # the mean is gain / (1 + gain^2)
"""

SHARDED = """
from jax.sharding import AxisType, NamedSharding, PartitionSpec

def sharding(kind):
    return NamedSharding(jax.make_mesh((2,), ("series",), (kind,)), PartitionSpec("series"))

for kind in (AxisType.Auto, AxisType.Explicit):
    found = jax.jit(jax.vmap(run))(*jax.device_put((y, inputs), sharding(kind))).posterior.mean
    np.testing.assert_allclose(found, means, rtol=1e-9)
    assert [shard.data.shape for shard in found.addressable_shards] == [(2, 2), (2, 2)]

# Here nothing shows that the input is sharded until the program is compiled.
found = jax.jit(jax.vmap(run), in_shardings=sharding(AxisType.Auto))(y, inputs).posterior.mean
np.testing.assert_allclose(found, means, rtol=1e-9)
"""

LONG_GRADIENT = """
def evidence(drift, y):
    counts = GLM(refimpl.Poisson(), Gaussian(np.zeros(3), 1.0), RandomWalk(drift))
    return accel.conditional_moments_filter(counts, None, y, np.ones((len(y), 3))).marginal_loglik

lowered = jax.jit(jax.grad(evidence)).lower(0.1, np.ones(50_000))
assert lowered.as_text().count("xla_cpu_small_call") == 2  # forward and back
lowered.compile()
"""


def errors_of(script, **variables):
    """What a script that must succeed writes to stderr, in a process of its own."""
    variables |= {"PYTHONPATH": str(Path(accel.__file__).parents[1]), "JAX_ENABLE_X64": "1"}
    command = [sys.executable, "-c", script]
    run = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stderr


def test_a_later_release_needs_none_of_the_internals():
    errors_of(LATER_RELEASE + MODEL + EVERY_ROUTE)


def test_series_may_be_sharded_over_two_devices():
    errors_of(MODEL + SHARDED, XLA_FLAGS="--xla_force_host_platform_device_count=2")


@pytest.mark.skipif(not releases.LIMITS_KERNELS, reason="this XLA never declines a kernel")
def test_xla_accepts_the_kernels_of_a_long_series():
    log = errors_of(
        MODEL + LONG_GRADIENT, TF_CPP_MIN_LOG_LEVEL="0", TF_CPP_VMODULE="thunk_emitter=3"
    )
    declined = [line for line in log.splitlines() if "as a call thunk" in line]
    assert declined  # XLA tries the loop over the pieces too, so its refusals are being logged
    assert [line for line in declined if "small call xla_metadata_call" in line] == []


def _decay(carry, row):
    return 0.9 * carry + jnp.sin(carry * row), carry


@pytest.mark.parametrize(("count", "reverse"), [(11, False), (11, True), (9, False), (3, False)])
def test_a_scan_in_pieces_is_the_scan(count, reverse):
    rows, start = jnp.arange(11.0), jnp.ones(())
    end, outputs = jax.lax.scan(_decay, start, rows[:count], reverse=reverse)
    found = loops.scan_in_pieces(kernel.call, 4, _decay, start, rows, count, reverse)
    close(found, (end, np.pad(outputs, (0, 11 - count))), 1e-12)


def test_long_series_in_a_batch_have_the_plain_scans_values_and_gradients():
    def total(scan, rows):
        end, outputs = scan(_decay, jnp.ones(()), rows)
        return end + outputs @ rows

    rows = np.random.default_rng(0).uniform(-0.1, 0.1, (2, 20_001))
    ours, plain = (
        jax.jit(jax.vmap(jax.value_and_grad(partial(total, scan))))(rows)
        for scan in (kernel.scan, jax.lax.scan)
    )
    close(ours, plain)
