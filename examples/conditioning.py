"""Spike-triggered conditioning at a delay of 20 ms, beside its sham."""

import neurochip

protocol = neurochip.load_protocol("spike-triggered", {"conditioning.delay": "20 ms"})
for control in ("none", "sham"):
    result = neurochip.run(protocol, seed=2, control=control)
    change = result.metrics["ep_change_percent"]
    print(f"control {control}: A to B changed by {change:+.0f} %; see {result.out}/report.html")

pulses_s = result.recording.pulses_s("conditioning")
print(f"{len(pulses_s)} triggers, the first at {pulses_s[0]:.3f} s")
