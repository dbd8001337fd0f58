"""JAX: jit, vmap and grad."""

import os
import subprocess
import sys

import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal
from traced_cases import CASES, DIFFERENTIABLE, NOT_DIFFERENTIABLE, batches, normal, single, weights_for

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture(autouse=True)
def _on_device(device):
    with jax.default_device(jax.devices(device)[0]):
        yield


@pytest.fixture
def _x64():
    with jax.enable_x64(True):
        yield


def gradients(function, arrays):
    """As a function of them, and in PyTorch's convention for complex numbers."""
    weights = weights_for(np.asarray(function(*arrays))).conj()
    return lambda *inputs: [jnp.conj(each) for each in jax.vjp(function, *inputs)[1](jnp.asarray(weights))]


@pytest.mark.parametrize("name", CASES)
def test_jit_gives_the_bits_of_a_plain_call(name, device):
    function, arrays = CASES[name]
    arrays = [single(array) for array in arrays]
    found = jax.jit(function)(*arrays)
    assert found.device.platform == device
    assert_array_equal(found, function(*arrays), strict=True)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("_x64")
def test_vmap_gives_the_bits_of_a_loop(name):
    function, arrays = CASES[name]
    for axes, stacked, items in batches(arrays):
        assert_array_equal(jax.jit(jax.vmap(function, axes))(*stacked), [function(*item) for item in items])


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.usefixtures("_x64")
def test_gradients_match_a_difference(name):
    function, arrays = CASES[name]
    weights = weights_for(np.asarray(function(*arrays)))
    found = jax.jit(gradients(function, arrays))(*arrays)
    for place, array in enumerate(arrays):
        step = 1e-6 * weights_for(array)
        above, below = (
            function(*arrays[:place], array + sign * step, *arrays[place + 1 :]) for sign in (1, -1)
        )
        assert_allclose(
            np.vdot(found[place], step).real, np.vdot(weights, above - below).real / 2, rtol=1e-5, atol=1e-12
        )


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.filterwarnings("error")
def test_gradients_have_the_bits_of_pytorchs_on_the_cpu(name):
    torch = pytest.importorskip("torch")
    function, arrays = CASES[name]
    arrays = [single(array) for array in arrays]
    inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
    weights = torch.tensor(weights_for(np.asarray(function(*arrays))))
    expected = torch.autograd.grad(function(*inputs), inputs, weights)
    with jax.enable_x64(weights.dtype == torch.float64):
        found = jax.jit(gradients(function, arrays))(*arrays)
    for each, tensor in zip(found, expected, strict=True):
        assert_array_equal(each, tensor.resolve_conj().numpy(), strict=True)


def test_transforms_nest_with_and_without_jit():
    def loss(x):
        return tk.var(x) + tk.gemv(x[None], x)[0]

    x = single(normal(3, 4))
    expected = (x - x.mean(1, keepdims=True)) / 2 + 2 * x
    for function in (jax.vmap(jax.grad(loss)), jax.grad(lambda x: jax.vmap(jax.jit(loss))(x).sum())):
        assert_allclose(function(x), expected, rtol=1e-5)
    assert_allclose(jax.jacrev(jax.grad(loss))(x[0]), 2.5 * np.eye(4) - 0.125, rtol=1e-6)
    twice = jax.jit(lambda x: jax.lax.scan(lambda x, _: (tk.remove_dc(x) * 2, None), x, length=2)[0][0])
    assert_allclose(jax.grad(twice)(x[0]), [3, -1, -1, -1])


@pytest.mark.filterwarnings("error")
def test_a_python_number_gets_a_gradient_of_32_bits():
    f = jnp.ones((4, 4))
    found = jax.jit(jax.grad(lambda permittivity: tk.poisson(f, permittivity=permittivity).potential.sum()))(
        2.0
    )
    assert_array_equal(found, np.float32(-0.5), strict=True)


def test_a_poisson_result_can_leave_jit():
    f = single(normal(4, 5))
    plain, found = tk.poisson(f, boundary=0.1), jax.jit(lambda f: tk.poisson(f, boundary=0.1))(f)
    assert (found.converged, found.iterations, found.residual) == (
        True,
        plain.iterations,
        np.float32(plain.residual),
    )
    assert found.energy() == plain.energy()
    assert jax.jit(lambda result: result.charge(f > 0))(found) == np.float32(plain.charge(f > 0))


def test_integers_and_16_bit_floats_under_jit():
    assert int(jax.jit(tk.sum)(jnp.full(4, 2**30, jnp.int32))) == 2**32
    assert jax.jit(tk.max)(jnp.arange(3, dtype=jnp.bfloat16)).dtype == jnp.bfloat16
    assert jax.jit(tk.sum)(jnp.ones((2, 0))).tolist() == [0, 0]


@pytest.mark.parametrize("name", NOT_DIFFERENTIABLE)
def test_calls_without_a_derivative_refuse_to_lose_one(name):
    function, arrays = CASES[name]
    with pytest.raises(TypeError, match="needs a gradient"):
        jax.grad(lambda *inputs: jax.jit(function)(*inputs).sum())(*arrays)


def test_what_cannot_be_traced_is_refused():
    x = jnp.eye(3)
    for function, words in [
        (lambda x: tk.gemv(x, x, alpha=x[0, 0]), "alpha is traced"),
        (lambda x: tk.Simulation(x, x, x[0]), "positions is traced"),
        (lambda x: tk.remove_dc(x, out=x), "cannot be written"),
        (lambda x: jax.jvp(tk.mean, (x,), (x,)), "forward-mode"),
    ]:
        with pytest.raises(TypeError, match=words):
            jax.jit(function)(x)


def test_errors_come_when_tracing_or_else_when_running():
    with pytest.raises(ValueError, match="mean: axis is 3"):
        jax.jit(lambda x: tk.mean(x, 3)).trace(jnp.ones(3))
    with pytest.raises(Exception, match="poisson: f holds nan"):
        jax.block_until_ready(jax.jit(tk.poisson)(jnp.full((3, 3), np.nan)))


SHARDED = """
import jax, jax.numpy as jnp, numpy as np, twinkern as tk
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 2)
mesh = Mesh(np.array(jax.devices("cpu")), ("batch",))
data = jax.random.normal(jax.random.key(0), (4, 5, 5))
for layer, shared in (
    (tk.gemv, jnp.ones(5)),
    (lambda x, gain: tk.std(tk.detrend(x * gain)), jnp.arange(5.0)),
    (lambda x, k: jax.vmap(lambda f: tk.poisson(f, permittivity=k).potential)(x), 2.0),
):
    def trained(layer, data):
        return jax.jit(jax.value_and_grad(lambda x, w: (layer(x, w) ** 2).sum(), (0, 1)))(data, shared)

    by_hand = jax.shard_map(layer, mesh=mesh, in_specs=(P("batch"), P()), out_specs=P("batch"))
    spread = jax.device_put(data, NamedSharding(mesh, P("batch")))
    for found in (trained(by_hand, data), trained(layer, spread)):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), found, trained(layer, data))
"""


def test_gradients_add_up_over_shards(device):
    if device == "gpu":
        pytest.skip("the shards are on the CPU")
    subprocess.run([sys.executable, "-c", SHARDED], check=True, env=os.environ | {"JAX_PLATFORMS": "cpu"})
