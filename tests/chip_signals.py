"""Synthetic voltages with known ground truth, for the tests of the chip and of `detect`."""

import numpy as np
from scipy import signal

RATE_HZ = 20_000
NOISE_UV = 6.0
_SPIKE_BAND = signal.butter(1, [300, 5000], "bandpass", fs=RATE_HZ)


def compute_spike_shape(lags_ms, width=1.0, after_wave=0.4):
    """Return a waveform with a trough at lag 0, followed by a slow positive wave."""
    lags = lags_ms / width
    return after_wave * np.exp(-8 * (lags - 0.5) ** 2) - np.exp(-40 * lags**2)


def draw_spike_times(random, rate_hz, duration_s):
    times = np.cumsum(0.003 + random.exponential(1 / rate_hz, int(3 * rate_hz * duration_s) + 20))
    return times[times < duration_s - 0.01]


def add_spikes(voltage, times_s, peak_uv, **shape):
    """Add a spike to `voltage` at each of `times_s`, with sub-sample timing."""
    samples = np.floor(times_s * RATE_HZ).astype(int)[:, None] + np.arange(-15, 45)
    waves = compute_spike_shape((samples / RATE_HZ - times_s[:, None]) * 1000, **shape)
    np.add.at(voltage, samples, np.reshape(peak_uv, (-1, 1)) * waves)


def simulate_background(random, duration_s, noise_uv=NOISE_UV):
    """Return white noise of `noise_uv` RMS plus a field potential of 50 uV RMS."""
    white = random.normal(size=(2, round(duration_s * RATE_HZ)))
    field = signal.lfilter(*signal.butter(2, 30, fs=RATE_HZ), white[1])
    return noise_uv * white[0] + 50 * field / field.std()


def simulate_recording(seed, size_sd, duration_s, others=(0.4, 0.3, 0.2), sign=1):
    """Return the voltage and the spike times of a 7 Hz unit with a filtered peak of `size_sd` SDs.

    `others` holds the relative amplitudes of further units, which fire at 10 Hz.
    """
    random = np.random.default_rng(seed)
    voltage = simulate_background(random, duration_s)
    noise_uv = signal.lfilter(*_SPIKE_BAND, voltage).std()
    trains = []
    for fraction, rate_hz in [(1, 7), *((fraction, 10) for fraction in others)]:
        shape = {"width": random.uniform(0.8, 1.3), "after_wave": random.uniform(0.2, 0.5)}
        wave = compute_spike_shape(np.arange(-15, 45) / 20, **shape)
        gain = -signal.lfilter(*_SPIKE_BAND, wave).min()
        trains.append(draw_spike_times(random, rate_hz, duration_s))
        add_spikes(voltage, trains[-1], sign * fraction * size_sd * noise_uv / gain, **shape)
    return voltage, trains[0]


def create_artifact(peak_uv=8000.0):
    """Return the artifact of a 0.2 ms biphasic pulse: it saturates, and has a 0.3 ms tail."""
    tail = 0.5 * np.exp(-np.arange(200) / RATE_HZ / 0.3e-3)
    return peak_uv * np.concatenate([-np.ones(4), np.ones(4), tail])


def run_with_artifacts(chip, voltage):
    """Return the log of `chip` on one input, adding each pulse's artifact from the next sample.

    The stimulus delay must leave 2 ms, so that each onset is known before it occurs.
    """
    voltage, wave, logs, n = np.append(voltage, np.zeros(300)), create_artifact(), [], 0
    while n < len(voltage) - 300:
        due = int(chip.state.stimuli["due"].min())
        stop = min(n + 40, max(due, n) + 1, len(voltage) - 300)
        logs.append(chip.process(voltage[n:stop]))
        for pulse in logs[-1].pulses:
            assert pulse["sample"] == stop - 1
            voltage[stop : stop + len(wave)] += wave * (pulse["current_ua"] > 0)
        n = stop
    return type(logs[0]).join_logs(logs)
