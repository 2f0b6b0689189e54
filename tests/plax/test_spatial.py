"""Rotations, interpolation on a grid and vector quantisation, against SciPy."""

import itertools

import numpy as np
import pytest
from scipy import interpolate
from scipy.cluster import vq as their_vq
from scipy.spatial import transform

import plax
import plax.numpy as pnp
from plax.errors import ArgumentError, CheckError, ShapeError
from plax.scipy.cluster.vq import vq
from plax.scipy.interpolate import RegularGridInterpolator
from plax.scipy.spatial.transform import Rotation, Slerp
from tests.support import assert_same

RNG = np.random.default_rng(0)
QUATS = np.concatenate([RNG.normal(size=(8, 4)), np.eye(4), [[0, -1, 1, 0], [1e-5, 0, 0, -1]]])
VECTORS = RNG.normal(size=(len(QUATS), 3))
SEQUENCES = ["".join(x) for x in itertools.product("xyz", repeat=3) if x[0] != x[1] != x[2]]
SEQUENCES += [seq.upper() for seq in SEQUENCES]


@pytest.fixture(autouse=True)
def in_64_bits(option):
    option("enable_x64", True)


def forms(cls, quats, vectors):
    r, other = cls.from_quat(quats), cls.from_rotvec(vectors, degrees=True)
    return [
        *(r.as_matrix(), r.as_mrp(), r[:8].as_rotvec(degrees=True), r[-1].as_rotvec()),
        *(r.as_quat(canonical=True, scalar_first=True), r.magnitude(), (r * other[0]).as_matrix()),
        *(r.apply(vectors), r[2].apply(vectors, inverse=True), r.inv().apply(vectors[0])),
        cls.from_matrix(r.as_matrix()).as_quat(),
        cls.from_mrp(vectors).as_quat(),
        cls.from_rotvec(vectors * 1e-4).as_quat(),
        cls.concatenate([r[0], cls.identity(2), cls.from_euler("y", 0.5)]).as_quat(),
        r.mean(vectors[:, 0] ** 2).as_matrix(),
    ]


@pytest.mark.parametrize(
    "way", [lambda f, **_: f, pytest.param(plax.jit, marks=pytest.mark.slow)], ids=["eager", "jit"]
)
def test_every_form_of_a_rotation(way):
    got = way(forms, static_argnums=0)(Rotation, QUATS, VECTORS)
    assert_same(got, forms(transform.Rotation, QUATS, VECTORS), 1e-12)


@pytest.mark.filterwarnings("ignore:Gimbal lock")
def test_euler_angles_also_in_gimbal_lock():
    for seq in SEQUENCES:
        locks = [0, np.pi] if seq[0] == seq[2] else [-np.pi / 2, np.pi / 2]
        angles = np.concatenate([VECTORS[:4], [[0.3, lock, 0.9] for lock in locks]])
        ours, theirs = (cls.from_euler(seq, angles) for cls in (Rotation, transform.Rotation))
        assert_same([ours.as_quat(), ours.as_euler(seq)], [theirs.as_quat(), theirs.as_euler(seq)])


def test_derivatives_at_the_identity():
    def there_and_back(v):
        return Rotation.from_matrix(Rotation.from_rotvec(v).as_matrix()).as_rotvec()

    assert_same(plax.jacrev(there_and_back)(pnp.zeros(3)), np.eye(3))
    curvature = plax.hessian(lambda v: Rotation.from_rotvec(v).as_matrix().trace())(pnp.zeros(3))
    assert_same(curvature, -2 * np.eye(3))


def test_slerp_is_a_pytree_that_goes_on_beyond_its_ends():
    times, wanted = np.array([0, 1, 3.0]), np.array([0, 0.3, 1, 2.9, 3])
    ours = Slerp.init(times, Rotation.from_quat(QUATS[:3]))
    theirs = transform.Slerp(times, transform.Rotation.from_quat(QUATS[:3]))
    assert_same(plax.jit(lambda f: f(wanted))(ours).as_matrix(), theirs(wanted).as_matrix())
    turning = Slerp.init([0, 1], Rotation.from_euler("z", [0, 0.5]))
    assert_same(turning(3.0).as_rotvec(), np.array([0, 0, 1.5]))


def test_random_rotations_have_no_preferred_direction():
    matrices = Rotation.random(plax.random.key(0), 4000).as_matrix()
    assert_same(
        [matrices.mean(0), matrices.var(0)], [np.zeros((3, 3)), np.full((3, 3), 1 / 3)], 0.04
    )


@pytest.mark.parametrize("fill", [None, -1.0])
@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_a_grid_that_is_uneven_and_falls(method, fill):
    rng = np.random.default_rng(1)
    grid, values = (np.array([0, 1, 4.0]), np.array([3, 2, 0.5, -1])), rng.normal(size=(3, 4, 2))
    points = np.concatenate([rng.uniform(-2, 5, (20, 2)), [[0, 3], [4, -1], [np.nan, 0]]])
    ours, theirs = (
        cls(grid, values, method, bounds_error=False, fill_value=fill)
        for cls in (RegularGridInterpolator, interpolate.RegularGridInterpolator)
    )
    assert_same(plax.jit(lambda f: f(points))(ours), theirs(points))
    for xi in (points[0], (points[:3, :1], points[:4, 1])):
        assert_same(ours(xi), theirs(xi))


def test_the_slope_of_an_interpolant_and_its_bounds():
    line = RegularGridInterpolator([[0, 1, 3]], np.array([0, 1, 9]), bounds_error=True)
    assert plax.grad(lambda x: line(x[None])[0])(2.0) == 4
    with pytest.raises(CheckError, match="outside the grid"):
        plax.jit(line)(np.array([3.5])).block_until_ready()


def test_the_nearest_codes_far_from_the_origin():
    codes, distances = vq(np.float32(VECTORS + 1e3), np.float32(VECTORS[:4] + 1e3))
    expected = their_vq.vq(VECTORS, VECTORS[:4])
    assert codes.tolist() == expected[0].tolist()
    np.testing.assert_allclose(distances, expected[1], atol=2e-4)


def test_a_single_rotation_is_true():
    assert Rotation.identity()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Rotation.from_quat(VECTORS), ShapeError, r"ends in \(4,\)"),
        (lambda: Rotation.from_euler("xY", [1, 2]), ArgumentError, "seq must be"),
        (lambda: Rotation.identity().as_euler("xxy"), ArgumentError, "twice in a row"),
        (lambda: Rotation.identity()[0], ShapeError, "a single one"),
        (lambda: Rotation.identity(2).mean([1]), ShapeError, "weights of shape"),
        (lambda: Slerp.init([0, 1], Rotation.identity(3)), ShapeError, "as many rotations"),
        (lambda: RegularGridInterpolator([[0, 1]], VECTORS), ShapeError, "do not fit"),
        (
            lambda: RegularGridInterpolator([[0]] * 2, np.eye(1))(VECTORS),
            ShapeError,
            "2 coordinates",
        ),
        (lambda: RegularGridInterpolator([[0, 3, 1]], np.ones(3)), ArgumentError, "strictly"),
        (lambda: Slerp.init([0, 2, 1], Rotation.identity(3)), ArgumentError, "strictly"),
        (lambda: vq(VECTORS, QUATS), ShapeError, "one width"),
    ],
)
def test_mistakes(call, error, words):
    with pytest.raises(error, match=words):
        call()
