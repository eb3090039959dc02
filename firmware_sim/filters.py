"""Butterworth biquads in closed form, by the bilinear transform."""

import cmath
import math
from typing import NamedTuple


class Biquad(NamedTuple):
    """y[n] = b0 x[n] + b1 x[n-1] + b2 x[n-2] - a1 y[n-1] - a2 y[n-2]"""

    b0: float = 1.0
    b1: float = 0.0
    b2: float = 0.0
    a1: float = 0.0
    a2: float = 0.0

    def compute_response(self, frequency_hz: float, rate_hz: float) -> complex:
        """Return the complex gain at `frequency_hz`."""
        lag = cmath.exp(-2j * math.pi * frequency_hz / rate_hz)
        return (self.b0 + self.b1 * lag + self.b2 * lag**2) / (1 + self.a1 * lag + self.a2 * lag**2)

    def quantize_coefficients(self, bits: int) -> Biquad:
        """Return a copy with the coefficients rounded to `bits` fractional bits."""
        return Biquad(*(round(value * 2**bits) / 2**bits for value in self))


def design_butterworth(
    low_hz: float, high_hz: float, rate_hz: float, order: int = 1
) -> list[Biquad]:
    """Return `order` biquads (1 or 2): a band-pass of that order, or a low-pass of twice it.

    `low_hz` of 0 gives the low-pass. `high_hz` at or above `rate_hz` / 2 gives a first-order
    high-pass.
    """
    low = math.tan(math.pi * low_hz / rate_hz)
    if high_hz >= rate_hz / 2:
        gain = 1 / (1 + low)
        return [Biquad(gain, -gain, 0, (low - 1) * gain, 0) if low else Biquad()]
    high = math.tan(math.pi * high_hz / rate_hz)
    if low == 0:
        sines = [math.sin(math.pi * (2 * k + 1) / (4 * order)) for k in range(order)]
        return [_discretize_section(0, high**2, 2 * high * sine, high**2) for sine in sines]
    width = high - low
    if order == 1:
        return [_discretize_section(width, 0, width, low * high)]
    shift = cmath.exp(0.75j * math.pi) * width / 2
    split = cmath.sqrt(shift**2 - low * high)
    poles = (shift + split, shift - split)
    return [_discretize_section(width, 0, -2 * pole.real, abs(pole) ** 2) for pole in poles]


def design_phase_shifter(shift_rad: float, frequency_hz: float, rate_hz: float) -> Biquad:
    """Return a biquad that advances `frequency_hz` by `shift_rad` with a gain of 1.

    It mixes the signal with an all-pass copy that lags by a quarter cycle. Its gain is at most 1.42
    at any frequency.
    """
    warped = math.tan(math.pi * frequency_hz / rate_hz)
    pole = (warped - 1) / (warped + 1)
    direct, lagged = math.cos(shift_rad), -math.sin(shift_rad)
    return Biquad(direct + lagged * pole, direct * pole + lagged, 0, pole, 0)


def _discretize_section(n1: float, n0: float, d1: float, d0: float) -> Biquad:
    """Return the biquad of (n1 s + n0) / (s^2 + d1 s + d0), with s = (z - 1) / (z + 1)."""
    scale = 1 + d1 + d0
    terms = (n0 + n1, 2 * n0, n0 - n1, 2 * (d0 - 1), 1 - d1 + d0)
    return Biquad(*(term / scale for term in terms))
