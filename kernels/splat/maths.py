"""The one copy of the splat maths: branch-free leaf functions that each back end compiles with `rebuild`.

A leaf takes numbers and tuples of numbers. It may use only arithmetic, this file's constants, other leaves and the
free names below. As they stand, the leaves run on numpy arrays.
"""

from collections.abc import Callable, Mapping
from types import FunctionType, SimpleNamespace
from typing import Any, TypeAlias, TypeVar

from numpy import exp, log, maximum, minimum, sqrt, where

Real: TypeAlias = Any  # a float32, or a block of them
Reals: TypeAlias = Any  # a tuple of Real, or of such tuples
Leaf = TypeVar("Leaf", bound=Callable[..., Any])

NEAR = 0.1  # metres; a Gaussian whose centre is no farther in front of the camera is culled
BLUR = 0.3  # px^2, added to each footprint's variance
FRUSTUM_MARGIN = 0.3  # the Jacobian's slopes are clamped this far outside the image, in half-widths
DETERMINANT_MAX = 1e30  # px^4; a larger footprint is beyond float32 and is culled
ALPHA_MIN = 1 / 255  # a Gaussian reaches exactly the pixels where its alpha is at least this
ALPHA_MAX = 0.99  # alpha is capped here, and a capped alpha has no gradient
TRANSMITTANCE_MIN = 1e-4  # a pixel stops before the Gaussian that would take it below this
REACH_SLACK = 1e-3  # widens a footprint's bound, so that rounding cannot hide a pixel that it reaches
DEPTH_FLOOR = 1e-6  # metres, under the division of the relative depth error
OPACITY_MARGIN = 1e-6  # opacities are kept this far inside (0, 1), so that their logits are finite
VARIANCE_FLOOR = 1e-30  # m^2, so that log-scales are finite
BETA1 = 0.9
BETA2 = 0.999
BETA1_REST = 1 - BETA1  # subtracted in float64
BETA2_REST = 1 - BETA2

SH0 = 0.28209479177387814
SH1 = 0.4886025119029199
SH2_CROSS = 1.0925484305920792
SH2_ZONAL = 0.31539156525252005
SH2_SQUARES = 0.5462742152960396

_LEAVES: list[Any] = []


def leaf(function: Leaf) -> Leaf:
    _LEAVES.append(function)
    return function


def rebuild(
    jit: Callable[[Any], Any], names: Mapping[str, Any], number: Callable[[float], Any], literals: bool = False
) -> SimpleNamespace:
    """Every leaf compiled by `jit`, and every constant passed through `number`.

    `names` binds exp, log, maximum, minimum, sqrt and where. With `literals`, float literals go through `number`
    too, which keeps numba in float32.
    """
    scope = {name: number(value) for name, value in globals().items() if isinstance(value, float)}
    scope |= {"__name__": __name__, **names}
    for function in _LEAVES:
        code = function.__code__
        if literals:
            code = code.replace(co_consts=tuple(number(c) if isinstance(c, float) else c for c in code.co_consts))
        scope[function.__name__] = jit(FunctionType(code, scope))
    return SimpleNamespace(**scope)


@leaf
def dot(a: Reals, b: Reals) -> Real:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@leaf
def scaled(a: Reals, s: Real) -> Reals:
    return a[0] * s, a[1] * s, a[2] * s


@leaf
def mix(a: Reals, s: Real, b: Reals, t: Real) -> Reals:
    return a[0] * s + b[0] * t, a[1] * s + b[1] * t, a[2] * s + b[2] * t


@leaf
def combine(rows: Reals, weights: Reals) -> Reals:
    return mix(mix(rows[0], weights[0], rows[1], weights[1]), 1.0, rows[2], weights[2])


@leaf
def transform(rows: Reals, a: Reals) -> Reals:
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


@leaf
def sigmoid(logit: Real) -> Real:
    return 1.0 / (1.0 + exp(-logit))


@leaf
def scaled_axes(log_scales: Reals, quaternion: Reals) -> Reals:
    """The Gaussian's three axes in the world, each one sigma long. The quaternion is a unit (w, x, y, z)."""
    w, x, y, z = quaternion
    return (
        scaled((1.0 - 2.0 * (y * y + z * z), 2.0 * (x * y + w * z), 2.0 * (x * z - w * y)), exp(log_scales[0])),
        scaled((2.0 * (x * y - w * z), 1.0 - 2.0 * (x * x + z * z), 2.0 * (y * z + w * x)), exp(log_scales[1])),
        scaled((2.0 * (x * z + w * y), 2.0 * (y * z - w * x), 1.0 - 2.0 * (x * x + y * y)), exp(log_scales[2])),
    )


@leaf
def unpack_camera(row: Reals) -> Reals:
    """From a row of `backend.camera_table`, the `camera` that the other leaves take."""
    rotation = ((row[0], row[1], row[2]), (row[3], row[4], row[5]), (row[6], row[7], row[8]))
    translation, centre = (row[9], row[10], row[11]), (row[12], row[13], row[14])
    return rotation, translation, centre, (row[15], row[16], row[17], row[18]), (row[19], row[20], row[21], row[22])


@leaf
def linearise(mean: Reals, camera: Reals) -> Reals:
    """Planar depth, its inverse, x/z and y/z, their clamped values, and the Jacobian's two rows in world axes."""
    rotation, translation, _centre, lens, limits = camera
    x, y, z = mix(transform(rotation, mean), 1.0, translation, 1.0)
    inverse = 1.0 / maximum(z, NEAR)
    slope_x, slope_y = x * inverse, y * inverse
    held_x, held_y = minimum(maximum(slope_x, limits[0]), limits[1]), minimum(maximum(slope_y, limits[2]), limits[3])
    across = scaled(mix(rotation[0], 1.0, rotation[2], -held_x), lens[0] * inverse)
    down = scaled(mix(rotation[1], 1.0, rotation[2], -held_y), lens[1] * inverse)
    return z, inverse, slope_x, slope_y, held_x, held_y, across, down


@leaf
def footprint(p: Reals, q: Reals) -> Reals:
    """From the axes' x and y extents in pixels: the conic (inverse covariance), both variances, the determinant."""
    pp, qq = dot(p, p), dot(q, q)
    cross = (p[1] * q[2] - p[2] * q[1], p[2] * q[0] - p[0] * q[2], p[0] * q[1] - p[1] * q[0])
    determinant = dot(cross, cross) + BLUR * (pp + qq + BLUR)  # a sum of squares: needles lose nothing
    return scaled((qq + BLUR, -dot(p, q), pp + BLUR), 1.0 / determinant), pp + BLUR, qq + BLUR, determinant


@leaf
def reach(opacity: Real) -> Real:
    """A bound on the squared Mahalanobis distance at which alpha is still ALPHA_MIN. Negative: it never is."""
    return 2.0 * log(maximum(opacity / ALPHA_MIN, 0.5)) + REACH_SLACK


@leaf
def project(mean: Reals, axes: Reals, opacity: Real, camera: Reals) -> Reals:
    """Visible, centre u and v, planar depth z, conic (a, b, c), and the half-width and half-height of its box.

    At dx = column - u and dy = row - v, alpha = min(ALPHA_MAX, opacity * exp(power(conic, dx, dy))).
    The rest is meaningless where `visible` is false. A visible box may lie far outside the image.
    """
    z, _inverse, slope_x, slope_y, _held_x, _held_y, across, down = linearise(mean, camera)
    conic, variance_x, variance_y, determinant = footprint(transform(axes, across), transform(axes, down))
    lens = camera[3]
    u, v = lens[0] * slope_x + lens[2], lens[1] * slope_y + lens[3]
    bound = reach(opacity)
    visible = (z > NEAR) & (bound > 0.0) & (determinant < DETERMINANT_MAX) & (u * u + v * v < DETERMINANT_MAX)
    bound = maximum(bound, 0.0)
    return visible, u, v, z, conic, sqrt(bound * variance_x), sqrt(bound * variance_y)


@leaf
def power(conic: Reals, dx: Real, dy: Real) -> Real:
    return -0.5 * (conic[0] * dx * dx + conic[2] * dy * dy) - conic[1] * dx * dy


@leaf
def project_backward(mean: Reals, axes: Reals, camera: Reals, moments: Reals, d_z: Real) -> Reals:
    """The gradients of the mean and of the log-scales, for a visible Gaussian.

    With g the loss's gradient by `power` at a pixel, `moments` sums g * (dx, dy, dx dx, dx dy, dy dy) over pixels.
    """
    _z, inverse, slope_x, slope_y, held_x, held_y, across, down = linearise(mean, camera)
    p, q = transform(axes, across), transform(axes, down)
    a, b, c = footprint(p, q)[0]
    x, y, xx, xy, yy = moments
    # Twice the covariance's gradient is conic @ second moments @ conic.
    upper, lower = (a * xx + b * xy, a * xy + b * yy), (b * xx + c * xy, b * xy + c * yy)
    d_xx, d_xy, d_yy = upper[0] * a + upper[1] * b, upper[0] * b + upper[1] * c, lower[0] * b + lower[1] * c
    d_p, d_q = mix(p, d_xx, q, d_xy), mix(p, d_xy, q, d_yy)
    d_log_scales = (d_p[0] * p[0] + d_q[0] * q[0], d_p[1] * p[1] + d_q[1] * q[1], d_p[2] * p[2] + d_q[2] * q[2])
    rotation, lens = camera[0], camera[3]
    forward = transform(axes, rotation[2])
    d_slope_x = lens[0] * (a * x + b * y - where(held_x == slope_x, inverse * dot(d_p, forward), 0.0))
    d_slope_y = lens[1] * (b * x + c * y - where(held_y == slope_y, inverse * dot(d_q, forward), 0.0))
    shrink = d_slope_x * slope_x + d_slope_y * slope_y + d_log_scales[0] + d_log_scales[1] + d_log_scales[2]
    return combine(rotation, (d_slope_x * inverse, d_slope_y * inverse, d_z - shrink * inverse)), d_log_scales


@leaf
def logit_backward(opacity: Real, d_power: Real) -> Real:
    """The gradient of the opacity's logit, from the sum of g over pixels and views."""
    return d_power * (1.0 - opacity)


@leaf
def direction(mean: Reals, camera: Reals) -> Reals:
    """The unit vector from the camera to the mean, and one over their distance."""
    offset = mix(mean, 1.0, camera[2], -1.0)
    inverse = 1.0 / sqrt(maximum(dot(offset, offset), VARIANCE_FLOOR))
    return scaled(offset, inverse), inverse


@leaf
def sh_basis(unit: Reals) -> Reals:
    x, y, z = unit
    zonal, squares = SH2_ZONAL * (2.0 * z * z - x * x - y * y), SH2_SQUARES * (x * x - y * y)
    xy, yz, xz = SH2_CROSS * x * y, -SH2_CROSS * y * z, -SH2_CROSS * x * z
    return SH0 + 0.0 * x, -SH1 * y, SH1 * z, -SH1 * x, xy, yz, zonal, xz, squares


@leaf
def shade(basis: Reals, sh: Reals) -> Real:
    low = 0.5 + basis[0] * sh[0] + basis[1] * sh[1] + basis[2] * sh[2] + basis[3] * sh[3]
    return low + basis[4] * sh[4] + basis[5] * sh[5] + basis[6] * sh[6] + basis[7] * sh[7] + basis[8] * sh[8]


@leaf
def colour(mean: Reals, sh: Reals, camera: Reals) -> Reals:
    """Red, green and blue. `sh` holds each channel's nine coefficients: (red, green, blue)."""
    basis = sh_basis(direction(mean, camera)[0])
    return maximum(shade(basis, sh[0]), 0.0), maximum(shade(basis, sh[1]), 0.0), maximum(shade(basis, sh[2]), 0.0)


@leaf
def colour_backward(mean: Reals, sh: Reals, camera: Reals, d_colour: Reals) -> Reals:
    """The mean's gradient, `d_shade` and `basis`. The gradient of sh[channel][k] is d_shade[channel] * basis[k]."""
    unit, inverse = direction(mean, camera)
    basis = sh_basis(unit)
    red, green, blue = sh
    d_shade = (
        where(shade(basis, red) >= 0.0, d_colour[0], 0.0),
        where(shade(basis, green) >= 0.0, d_colour[1], 0.0),
        where(shade(basis, blue) >= 0.0, d_colour[2], 0.0),
    )
    x, y, z = unit
    d_y, d_z = -SH1 * dot(d_shade, (red[1], green[1], blue[1])), SH1 * dot(d_shade, (red[2], green[2], blue[2]))
    d_x = -SH1 * dot(d_shade, (red[3], green[3], blue[3]))
    d_xy = SH2_CROSS * dot(d_shade, (red[4], green[4], blue[4]))
    d_yz = -SH2_CROSS * dot(d_shade, (red[5], green[5], blue[5]))
    d_zonal = 2.0 * SH2_ZONAL * dot(d_shade, (red[6], green[6], blue[6]))
    d_xz = -SH2_CROSS * dot(d_shade, (red[7], green[7], blue[7]))
    d_squares = 2.0 * SH2_SQUARES * dot(d_shade, (red[8], green[8], blue[8]))
    d_unit = (
        d_x + d_xy * y + d_xz * z + (d_squares - d_zonal) * x,
        d_y + d_xy * x + d_yz * z - (d_squares + d_zonal) * y,
        d_z + d_yz * y + d_xz * x + 2.0 * d_zonal * z,
    )
    return mix(d_unit, inverse, unit, -inverse * dot(d_unit, unit)), d_shade, basis


@leaf
def absolute_error(value: Real, target: Real, weight: Real) -> Reals:
    """weight * |value - target|, and its gradient by the value."""
    error = value - target
    gradient = where(error > 0.0, weight, where(error < 0.0, -weight, 0.0))
    return gradient * error, gradient


@leaf
def pixel_loss(rgb: Reals, depth: Real, true_rgb: Reals, true_depth: Real, weights: Reals) -> Reals:
    """One pixel's share of the loss, and its gradients by (red, green, blue) and by depth. See `backend.Objective`."""
    depth_weight = where(true_depth > 0.0, weights[0] / maximum(true_depth, DEPTH_FLOOR), 0.0)
    depth_loss, d_depth = absolute_error(depth, true_depth, depth_weight)
    red_loss, d_red = absolute_error(rgb[0], true_rgb[0], weights[1])
    green_loss, d_green = absolute_error(rgb[1], true_rgb[1], weights[1])
    blue_loss, d_blue = absolute_error(rgb[2], true_rgb[2], weights[1])
    return depth_loss + red_loss + green_loss + blue_loss, (d_red, d_green, d_blue), d_depth


@leaf
def adam(value: Real, gradient: Real, first: Real, second: Real, rate: Real, corrections: Reals, eps: Real) -> Reals:
    """The next value and moments. `corrections` is this update's row of `backend.Schedule.corrections`."""
    first = BETA1 * first + BETA1_REST * gradient
    second = BETA2 * second + BETA2_REST * gradient * gradient
    return value - rate * corrections[0] * first / (sqrt(second) * corrections[1] + eps), first, second
