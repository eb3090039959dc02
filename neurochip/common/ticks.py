"""The rate of the simulation's time step, which the electrodes and the closed loop share."""

TICK_HZ = 10_000
